"""What trees and forests promise alike: the protocol, copies, bad input and interruption."""

import copy
import pickle
import signal
import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.utils.estimator_checks import parametrize_with_checks
from tree_data import col, draw, tree

import torchml as ml
from torchml.ensemble import ExtraTreesRegressor, RandomForestRegressor
from torchml.tree import DecisionTreeRegressor

MODELS = {
    "tree": partial(DecisionTreeRegressor, min_samples_leaf=2),
    "forest": partial(RandomForestRegressor, n_estimators=5, random_state=0),
    "extra": partial(ExtraTreesRegressor, n_estimators=5, random_state=0),
}


@pytest.fixture(params=MODELS)
def make(request):
    return MODELS[request.param]


def answers(model, X):
    return np.dstack([model.predict(X), *model.predict_interval(X, 0.7), model.predict(X, 0.2)])


def expected_failures(model):
    if model.min_samples_leaf == 1:
        return {}
    checks = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    return dict.fromkeys(checks, "Rows are counted or drawn, whatever their weight.")


@parametrize_with_checks(
    [
        DecisionTreeRegressor(),
        tree(criterion="squared_error"),
        MODELS["forest"](),
        MODELS["extra"](),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_protocol(estimator, check):
    check(estimator)


def test_shapes_and_tensors(rng, make):
    X, y, _ = draw(rng, 50, "single")
    for target in (y, y[:, None], np.column_stack([y, -y])):
        model = make().fit(torch.tensor(X), torch.tensor(target, dtype=torch.float32))
        assert model.predict(X).shape == model.predict(X, 0.3).shape == target.shape
        assert model.predict(X, [0.5]).shape == (*target.shape, 1)
        assert model.predict(X[:0], [0.5]).shape == (0, *target.shape[1:], 1)
        assert model(torch.tensor(X)).dtype == torch.float32
        assert_allclose(model(torch.tensor(X)), model.predict(X), rtol=1e-6)


def test_score(rng, make):
    X, y, w = draw(rng, 101)
    model = make(quantile=0.8).fit(X, y, w)
    assert_allclose(model.score(X, y), d2_pinball_score(y, model.predict(X), alpha=0.8))
    model = make(criterion="squared_error").fit(X, y, w)
    assert_allclose(model.score(X, y), r2_score(y, model.predict(X)))


@pytest.mark.parametrize("options", [{"quantile": [0.1, 0.9]}, {"criterion": "squared_error"}])
@pytest.mark.parametrize("weights", ["none", "whole", "wild"])
def test_copies_predict_the_same_bits(rng, make, options, weights, tmp_path):
    numbers, y, w = draw(rng, 150, "infinite", weights=weights, outputs=2)
    X = pd.DataFrame(numbers, columns=list("abc")).assign(kind=rng.choice(list("xyz"), 150))
    model, loaded = make(**options).fit(X, y, w), make(**options)
    loaded.load_state_dict(model.state_dict())
    model.save(tmp_path / "model.pt")
    pickled = pickle.loads(pickle.dumps(model))
    for other in (loaded, ml.load(tmp_path / "model.pt"), pickled, copy.deepcopy(model)):
        assert_array_equal(answers(other, X), answers(model, X))
        assert_array_equal(other.feature_importances_, model.feature_importances_)


@pytest.mark.parametrize("weights", [np.ones(80), np.arange(80.0)])
def test_no_array_is_shared_with_the_user(rng, make, weights):
    X, y, _ = draw(rng, 80)
    given = [X.copy(), np.sort(y), weights.copy()]
    expected = answers(make().fit(X, np.sort(y), weights), X)
    model = make().fit(*given)
    for array, original in zip(given, (X, np.sort(y), weights), strict=True):
        assert_array_equal(array, original)
        array[:] = 7
    for result in (model.predict(X), model.predict(X, 0.2), *model.predict_interval(X, 0.7)):
        result[:] = 7
    assert_array_equal(answers(model, X), expected)


def test_any_memory_layout(rng, make):
    X, y, w = draw(rng, 80, weights="random")
    expected = answers(make().fit(X, y, w), X)
    for arrange in (np.asfortranarray, lambda a: a[::-1].copy()[::-1], lambda a: a.astype(">f8")):
        arrays = [arrange(array.copy()) for array in (X, y, w)]
        for array in arrays:
            array.flags.writeable = False
        assert_array_equal(answers(make().fit(*arrays), arrays[0]), expected)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("X", np.empty((0, 1))),
        ("X", [1, 2, 3]),
        ("y", [1, 2]),
        ("y", [1, np.nan, 2]),
        ("y", [1, np.inf, 2]),
        *(("sample_weight", [1, bad, 1]) for bad in (-1, np.nan, np.inf)),
        ("sample_weight", [0, 0, 0]),
        ("sample_weight", [1, 1]),
        *(("quantile", bad) for bad in (0, 1, [], [0.5, np.nan], "high")),
        ("criterion", "gini"),
        ("max_depth", 0),
        ("max_depth", 1.5),
        ("min_samples_split", 1),
        *(("min_samples_leaf", bad) for bad in (0, 1.5, "some", None)),
        ("min_weight_fraction_leaf", 0.6),
        *(("max_features", bad) for bad in (0, 1.5, "all")),
        ("max_leaf_nodes", 1),
        ("min_impurity_decrease", -1),
        ("ccp_alpha", np.nan),
        ("n_jobs", 0),
        ("random_state", "seed"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(rng, make, name, value):
    X, y, _ = draw(rng, 30)
    model = make().fit(X, y)
    before, parameters = answers(model, X), model.get_params()
    arguments = {"X": col([1, 2, 3]), "y": [1, 2, 3], "sample_weight": None}
    if name in arguments:
        arguments[name] = value
    else:
        model.set_params(**{name: value})
    with pytest.raises((ValueError, TypeError), match=name):
        model.fit(**arguments)
    assert_array_equal(answers(model.set_params(**parameters), X), before)


@pytest.mark.parametrize(
    "options",
    [
        {"splitter": "worst"},
        {"quantile": 0.9, "criterion": "absolute_error"},
        *({"monotonic_cst": bad} for bad in ([1], [2, 0], [0, 1], {"z": 1}, [[1], [0, 1]], "up")),
    ],
    ids=str,
)
def test_bad_tree_options(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        tree(**options).fit(pd.DataFrame({"x": [1, 2], "kind": ["a", "b"]}), [1, 2])


def test_bad_predictions(make):
    with pytest.raises(NotFittedError):
        make().predict([[1]])
    with pytest.raises(ValueError, match="2 features"):
        make().fit(col([1, 2, 3]), [1, 2, 3]).predict([[1, 2]])


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    "make", [tree, partial(RandomForestRegressor, bootstrap=False, n_estimators=4)]
)
def test_ctrl_c_stops_the_fit_and_its_threads(make, n_jobs):
    # Each split takes one row off the end, so this fit would run for many minutes.
    X, y = col(range(400_000)), np.arange(400_000) % 2
    model = make(criterion="squared_error", min_samples_leaf=1, n_jobs=n_jobs).fit(X[:9], y[:9])
    before, threads = answers(model, X[:9]), set(threading.enumerate())
    ctrl_c = threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ctrl_c.start()
            model.fit(X, y)
    finally:
        ctrl_c.cancel()
        signal.signal(signal.SIGINT, handler)
    for thread in set(threading.enumerate()) - threads:
        if thread.name != "tqdm_monitor":
            thread.join(30)
            assert not thread.is_alive()
    assert_array_equal(answers(model, X[:9]), before)
