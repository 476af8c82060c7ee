import copy
import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from numpy.testing import assert_array_equal
from public_models import MODELS
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import d2_pinball_score, r2_score
from toy_model import Toy

import torchml as ml
from torchml._core.saved import fetch
from torchml._io.state import MODEL_MODULES, Fitted, fetch_tensor


@pytest.fixture
def data(rng):
    X = rng.normal(size=(40, 2))
    return X, X.sum(1)


@pytest.mark.parametrize("outputs", [(), (1,), (3,)])
def test_predictions_have_the_shape_of_y(rng, data, outputs):
    X, y = data[0], rng.normal(size=(40, *outputs))
    model = Toy().fit(X, y)
    for result in (model(X), model.predict(X, 0.5), *model.predict_interval(X)):
        assert result.shape == y.shape
    assert model.predict(X, [0.5]).shape == (*y.shape, 1)


def test_levels_come_in_the_order_given(data):
    model, levels = Toy().fit(*data), [0.9, 0.1, 0.5, 0.1]
    one_by_one = np.stack([model.predict(data[0], level) for level in levels], -1)
    assert_array_equal(model.predict(data[0], levels), one_by_one)


def test_sides_of_an_interval(data):
    model, X = Toy().fit(*data), data[0]
    first, third, infinite = model.predict(X, 0.25), model.predict(X, 0.75), np.full(40, np.inf)
    assert_array_equal(model.predict_interval(X, 0.5), (first, third))
    assert_array_equal(model.predict_interval(X, 0.75, "upper"), (-infinite, third))
    assert_array_equal(model.predict_interval(X, 0.75, "lower"), (first, infinite))
    for name, value in [("coverage", 90), ("side", "left")]:
        with pytest.raises(ValueError, match=name):
            model.predict_interval(X, **{name: value})


@pytest.mark.parametrize(
    ("x_dtype", "y_dtype", "expected"),
    [
        (torch.float16, torch.float16, torch.float32),
        (torch.int64, torch.int64, torch.float32),
        (torch.float32, torch.float64, torch.float64),
        (torch.float64, torch.float32, torch.float64),
    ],
)
def test_tensors_come_back_in_the_wider_dtype(data, x_dtype, y_dtype, expected):
    X, y = torch.tensor(data[0]).to(x_dtype), torch.tensor(data[1]).to(y_dtype)
    assert Toy().fit(X, y).predict(X).dtype == expected


def test_interval_ends_round_outward(data):
    X, y = (array.astype(np.float32) for array in data)
    model = Toy().fit(X, y)
    exact_low, exact_high = model.predict_interval(X)
    low, high = (end.numpy() for end in model.predict_interval(torch.tensor(X)))
    assert np.all((low <= exact_low) & (exact_low < np.nextafter(low, np.inf)))
    assert np.all((high >= exact_high) & (exact_high > np.nextafter(high, -np.inf)))


@pytest.mark.parametrize("weighted", [False, True])
def test_score_agrees_with_scikit_learn(rng, data, weighted):
    X, y = data[0], rng.normal(size=(40, 2))
    weights = rng.random(40) if weighted else None
    mean, upper = Toy().fit(X, y), Toy(levels=(0.9,)).fit(X, y)
    r2 = r2_score(y, mean.predict(X), sample_weight=weights)
    d2 = d2_pinball_score(y, upper.predict(X, 0.9), alpha=0.9, sample_weight=weights)
    assert mean.score(X, y, weights) == pytest.approx(r2)
    assert upper.score(X, y, weights) == pytest.approx(d2)
    with pytest.raises(ValueError, match="y has shape"):
        mean.score(X, y[:, 0])


def test_fitted_attributes(data):
    model = Toy()
    assert not hasattr(model, "n_features_in_")
    with pytest.raises(NotFittedError):
        model.predict(data[0])
    model.fit(pd.DataFrame(data[0], columns=["a", "b"]), data[1])
    assert (model.n_features_in_, model.n_outputs_) == (2, 1)
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert not hasattr(model.fit(*data), "feature_names_in_")


def test_tensor_parameters_are_shared_by_clones_and_detached_in_copies(data):
    tensor = torch.ones(1, requires_grad=True).exp()
    model = Toy(anything=tensor).fit(*data)
    assert clone(model).anything is tensor
    for copied in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert copied.anything == tensor
        assert_array_equal(copied.predict(data[0]), model.predict(data[0]))
    assert Toy(anything=torch.nn.Parameter(tensor)).set_params(anything=2).anything == 2


def test_state_dict_loads_into_an_unfitted_submodule_and_shares_nothing(data):
    model, loaded = Toy(levels=(0.9,)).fit(*data), Toy()
    expected = model.score(*data)
    state = torch.nn.Sequential(model).state_dict()
    torch.nn.Sequential(loaded).load_state_dict(state)
    state["0.residuals"] += 1
    assert model.score(*data) == loaded.score(*data) == expected


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state.pop("rows"),
        lambda state: state.pop("_extra_state"),
        lambda state: state.update(other=torch.ones(1)),
        lambda state: state.update(rows=state["rows"][1:]),
        lambda state: state.update(rows=state["rows"].float()),
        lambda state: state.update(rows="text"),
        lambda state: state["_extra_state"].add_(1),
    ],
)
def test_a_failed_load_leaves_the_model_as_it_was(data, damage):
    X, y = data
    model = Toy(anything=torch.nn.Parameter(torch.zeros(1))).fit(X, y)
    state = Toy(anything=torch.nn.Parameter(torch.ones(1))).fit(X, y + 1).state_dict()
    before = model.predict(X)
    damage(state)
    with pytest.raises((ValueError, RuntimeError), match="state_dict"):
        model.load_state_dict(state)
    assert_array_equal(model.predict(X), before)
    assert model.anything == 0


def test_submodules_are_found_by_name():
    assert callable(ml.metrics.crps)
    assert "tree" in dir(ml)
    assert not hasattr(ml, "forest")


class Shifted(Toy):
    """Keeps a fitted copy of the model it is given, and a buffer."""

    def fit(self, X, y):
        inner = clone(self.anything).fit(X, y)
        saved = {"inner": inner, "shift": torch.ones(1)}
        return self._commit(self._restore_state(saved, inner._fitted.schema, inner._fitted.target))

    def _predict_point(self, fitted, X):
        return fitted.state.predict(X)[:, None] + fitted.buffers["shift"].item()

    def _export_state(self, fitted):
        return {"inner": fitted.state}

    def _restore_state(self, saved, schema, target):
        inner, shift = fetch(saved, "inner", ml.Model), fetch_tensor(saved, "shift", (1,))
        return Fitted(schema, target, inner, buffers={"shift": shift}, models=(inner,))


def test_buffers_and_inner_models_travel_with_the_fit(data, monkeypatch):
    monkeypatch.setitem(MODEL_MODULES, "Toy", "toy_model")
    model, loaded = Shifted(anything=Toy()).fit(*data), Shifted(anything=Toy())
    loaded.load_state_dict(model.state_dict())
    for copied in (loaded, pickle.loads(pickle.dumps(model))):
        assert_array_equal(copied.predict(data[0]), Toy().fit(*data).predict(data[0]) + 1)
        assert copied.double().shift is copied._fitted.buffers["shift"]
        assert not hasattr(copied.anything, "n_features_in_")


def test_apply_takes_a_function_and_sends_data_to_leaf_indices(data):
    model, visited = Toy().fit(*data), []
    assert torch.nn.Sequential(model).apply(visited.append)[0] is visited[0]
    for X in (data[0], pd.DataFrame(data[0]), torch.tensor(data[0])):
        with pytest.raises(TypeError, match=r"use leaf_indices\(X\)"):
            model.apply(X)


@pytest.mark.parametrize("name", MODELS)
def test_unfitted_attributes_say_so(name):
    model = MODELS[name]()
    properties = inspect.getmembers(type(model), lambda member: isinstance(member, property))
    names = [key for key, _ in properties if not key.startswith("_")]
    for attribute in names + ["weight"] * name.startswith("Ridge"):
        assert not hasattr(model, attribute)
        with pytest.raises(NotFittedError, match="is not fitted yet"):
            getattr(model, attribute)


def test_other_missing_attributes_keep_their_message(data):
    model = Toy().fit(*data)
    with pytest.raises(AttributeError, match="not named by text"):
        _ = model.feature_names_in_
    with pytest.raises(AttributeError, match="no attribute 'nothing'"):
        _ = model.nothing


@pytest.mark.parametrize("alpha", [torch.tensor(1.0), torch.nn.Parameter(torch.tensor(1.0))])
def test_a_clone_keeps_metadata_requests_and_shares_a_tensor(data, alpha):
    with sklearn.config_context(enable_metadata_routing=True):
        model = ml.linear_model.Ridge(alpha=alpha).set_fit_request(sample_weight="counts")
        cloned = clone(model.fit(*data))
        assert cloned.get_metadata_routing().fit.requests["sample_weight"] == "counts"
    assert cloned.alpha is model.alpha is alpha
    assert hasattr(model, "weight") and not hasattr(cloned, "weight")


def test_a_pandas_row_is_told_how_to_stay_a_frame(data):
    X = pd.DataFrame(data[0])
    with pytest.raises(ValueError, match=r"X\.iloc\[\[0\]\]"):
        Toy().fit(X, data[1]).predict(X.iloc[0])


def test_the_example_model_keeps_the_rules_of_every_model(data):
    X, y = pd.DataFrame(np.abs(data[0])), pd.Series(np.abs(data[1]))
    with pytest.raises(ValueError, match="another order"):
        Toy().fit(X, y[::-1])
    low, _ = Toy().fit(X, y, clusters=np.arange(40) // 2).predict_interval([[0.5, 0.0]], 0.99)
    assert low == 0
