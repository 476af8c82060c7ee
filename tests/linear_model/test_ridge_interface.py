"""Types, shapes, tables, errors and saving."""

import copy
import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from public_models import MODELS
from saved_samples import SAVED, in_parts, orders
from scipy import sparse
from sklearn.feature_selection import SelectFromModel
from sklearn.utils.estimator_checks import parametrize_with_checks

import torchml as ml
from torchml.linear_model import Ridge, RidgeCV


def expected_failures(model):
    if not isinstance(model, RidgeCV):
        return {}
    checks = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
    return dict.fromkeys(checks, "A weighted row is left out whole, a repeated one copy by copy.")


@parametrize_with_checks(
    [Ridge(), Ridge(fit_intercept=True), RidgeCV()], expected_failed_checks=expected_failures
)
def test_scikit_learn_protocol(estimator, check):
    check(estimator)


def test_shapes_follow_y():
    X, y = np.eye(3), np.array([2.0, 4.0, 6.0])
    for target in (y, y[:, None]):
        model = Ridge().fit(X, target)
        assert_allclose(model.weight, target / 2, strict=True)
        assert_allclose(model.predict(X), target / 2, strict=True)
        assert model.predict(X, quantiles=[0.5]).shape == (*target.shape, 1)
        assert model.score(X, target) == pytest.approx(1 - 14 / 8)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("tasks", [(), (1,)])
def test_narrow_and_integer_tensors(dtype, tasks):
    X = torch.tensor([[100], [120]], dtype=dtype).expand(*tasks, 2, 1)
    model = Ridge().fit(X, torch.tensor([1, 2]).expand(*tasks, 2))
    assert model.weight.item() == pytest.approx(340 / 24401)
    assert model.weight.dtype == model(X).dtype == torch.float32


@pytest.mark.parametrize("shape", [(30, 3), (3, 30)])
def test_arguments_are_neither_written_nor_kept(rng, shape):
    data = [rng.normal(size=shape), rng.normal(size=shape[0]), rng.random(shape[0])]
    originals = copy.deepcopy(data)
    model = Ridge(copy_X=False).fit(*data)
    for array, original in zip(data, originals, strict=True):
        assert_array_equal(array, original)
        array[:] = 7
    twice = Ridge().fit(*(np.concatenate([array, array]) for array in originals))
    assert_allclose(
        model.partial_fit(*originals).predict(data[0], 0.6), twice.predict(data[0], 0.6)
    )


def test_predictions_follow_an_edited_weight_but_not_a_cast():
    X = np.arange(2000.0, 2010)[:, None]
    model = Ridge(fit_intercept=True).fit(X, X[:, 0] / 3 - 600)
    before = model.predict(X)
    assert_array_equal(model.float().predict(X), before)
    model.weight = torch.tensor([1.0, 2.0])
    assert_array_equal(model.predict(X), 1 + 2 * X[:, 0])


@pytest.mark.parametrize(
    ("params", "data", "message"),
    [
        ({"alpha": -1}, {}, "alpha"),
        ({"alpha": np.nan}, {}, "alpha"),
        ({"alpha": None}, {}, "alpha"),
        ({"alpha": [1, 2]}, {}, "alpha"),
        ({"solver": "lu"}, {}, "solver"),
        ({"normalize": "yes"}, {}, "normalize"),
        ({"alpha": 0, "solver": "cholesky"}, {"X": np.ones((3, 3))}, "cannot reach"),
        ({"alpha": 0, "solver": "qr"}, {"X": np.ones((3, 3))}, "cannot reach"),
        ({}, {"y": [1, 2]}, "y has 2 rows"),
        ({}, {"y": torch.ones(3, device="meta")}, "device"),
        ({}, {"sample_weight": [1, -1, 1]}, "sample_weight"),
        ({}, {"X": torch.ones(2, 3, 3), "y": torch.ones(3, 2)}, "y has shape"),
    ],
)
def test_bad_input_leaves_the_model_as_it_was(params, data, message):
    model = Ridge().fit(np.eye(3), [2, 4, 6]).set_params(**params)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(**{"X": np.eye(3), "y": [1, 1, 1], **data})
    assert_allclose(model.predict(np.eye(3)), [1, 2, 3])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", ["auto", "cholesky", "qr", "svd", "cg"])
@pytest.mark.parametrize("shape", [(100, 4), (3, 8), (30, 9000), (2, 9, 4)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_cell_is_named_by_its_column(rng, solver, shape, value):
    X, y = torch.tensor(rng.normal(size=shape)), rng.normal(size=shape[:-1])
    fitted = Ridge(solver=solver).fit(X, y)
    X[..., 1, 2] = value
    for model in (fitted, Ridge(fit_intercept=True, solver=solver), RidgeCV(solver=solver)):
        with pytest.raises(ValueError, match="column 2"):
            model.fit(X, y)
    with pytest.raises(ValueError, match="column 2"):
        fitted.predict(X)


def test_a_bad_sparse_cell():
    X = sparse.eye_array(1000, 400, format="csr")
    X.data[7] = np.nan
    with pytest.raises(ValueError, match="column 7"):
        Ridge().fit(X, np.ones(1000))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("n_cities", [3, 300])
def test_categories_are_indicators(rng, frame, n_cities):
    codes, km, y = np.arange(1200) % n_cities, rng.normal(size=1200), rng.normal(size=1200)
    table = {"city": [f"c{code:03}" for code in codes], "km": km}
    model = Ridge(fit_intercept=True).fit(frame(table), y)
    encoded = np.column_stack([np.eye(n_cities)[codes], km])
    plain = Ridge(fit_intercept=True).fit(encoded, y)
    assert_allclose(model.predict(frame(table)[["km", "city"]]), plain.predict(encoded))
    unknown = model.predict(frame({"km": [0.0, 0.0], "city": ["new", None]}))
    assert_allclose(unknown, plain.intercept_)
    km[5] = np.nan
    with pytest.raises(ValueError, match="'km'"):
        model.fit(frame(table), y)
    with pytest.raises(ValueError, match="'km'"):
        model.predict(frame(table))


def test_times_of_any_unit_are_seconds():
    t = pd.date_range("2024-03-30", periods=72, freq="h", tz="Europe/Paris")
    seconds = t.as_unit("s").asi8[:, None]
    expected = Ridge(fit_intercept=True).fit(seconds, t.hour).predict(seconds)
    for a, b in itertools.product(["s", "ms", "us", "ns"], repeat=2):
        model = Ridge(fit_intercept=True).fit(pd.DataFrame({"t": t.as_unit(a)}), t.hour)
        assert_allclose(model.predict(pd.DataFrame({"t": t.as_unit(b)})), expected, rtol=1e-9)


def through_file(model, path):
    model.save(path / "model.pt")
    return ml.load(path / "model.pt")


def through_pickle(model, _):
    return pickle.loads(pickle.dumps(model))


def through_state_dict(model, _):
    network = torch.nn.Sequential(type(model)(fit_intercept=True))
    network.load_state_dict(torch.nn.Sequential(model).state_dict())
    return network[0]


ROUTES = [through_file, through_pickle, through_state_dict]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", [Ridge, RidgeCV])
@pytest.mark.parametrize("shape", [(40, 3), (2, 40, 3)])
def test_a_loaded_model_predicts_the_same_bits(rng, tmp_path, route, kind, shape):
    X = torch.tensor(2000 + rng.normal(size=shape), dtype=torch.float32, requires_grad=True)
    model = kind(fit_intercept=True).fit(X, X.sum(-1) ** 2, rng.random(shape[:-1]))
    loaded, X = route(model, tmp_path), X.detach()
    assert loaded.n_features_in_ == 3
    assert torch.equal(loaded(X, [0.1, 0.9]), model(X, [0.1, 0.9]))
    assert_array_equal(getattr(loaded, "alpha_", 1), getattr(model, "alpha_", 1))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("shape", [(40, 3), (2, 40, 3)])
def test_a_loaded_stream_continues(rng, tmp_path, route, shape):
    X, y = torch.tensor(rng.normal(size=shape)), torch.tensor(rng.normal(size=shape[:-1]))
    loaded = route(Ridge(fit_intercept=True).partial_fit(X[..., :25, :], y[..., :25]), tmp_path)
    loaded.partial_fit(X[..., 25:, :], y[..., 25:])
    assert_allclose(loaded.weight, Ridge(fit_intercept=True).fit(X, y).weight)
    assert loaded.predict_interval(X, 0.95)[0].isfinite().all()  # That takes all 40 errors.


def numbers_in(model):
    return np.concatenate([tensor.double().ravel() for tensor in model.state_dict().values()])


@pytest.mark.parametrize("shape", [(300, 4), (6, 6), (4, 30), (2, 5, 8)])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("first_column", ["random", "zero"])
def test_a_saved_stream_holds_no_rows(rng, shape, intercept, first_column):
    X, y = 100 + rng.normal(size=shape), rng.normal(size=shape[:-1])
    X[..., 0] *= first_column == "random"  # QR passes a row through at an empty column.
    tensors, model = (torch.tensor(X), torch.tensor(y)), Ridge(fit_intercept=intercept)
    pickled = pickle.dumps(model.partial_fit(*tensors))
    cells, saved = X[..., 1:], np.abs(numbers_in(model))
    for form in (cells, cells - cells.mean(-2, keepdims=True)):
        assert np.abs(np.abs(form.reshape(-1, 1)) - saved).min() > 1e-9
    assert not any(cell.tobytes() in pickled for cell in cells.ravel())
    model = pickle.loads(pickled).partial_fit(*tensors)
    twice = Ridge(fit_intercept=intercept).fit(*tensors, np.full(y.shape, 2))
    assert_allclose(model.weight, twice.weight, atol=1e-9)


def test_a_saved_stream_keeps_the_digits_of_ill_conditioned_columns(rng):
    X = np.vander(np.linspace(3, 9, 200), 7)[:, :-1] + np.r_[0, 0, 0, 0, 0, 1.7e9]
    y, model = rng.normal(size=200), Ridge(alpha=0, fit_intercept=True)
    for part in np.array_split(rng.permutation(200), 50):
        model = copy.deepcopy(model.partial_fit(X[part], y[part]))
    assert_allclose(model.weight, Ridge(alpha=0, fit_intercept=True).fit(X, y).weight, rtol=1e-6)


def test_a_stream_of_format_1_continues_and_drops_its_rows():
    (X, y), path = orders(), SAVED / "version_1" / "Ridge-parts.pt"
    loaded = ml.load(path)
    assert loaded._fitted.ends is None
    assert np.isin(X["size"], numbers_in(loaded)).mean() < 0.2  # Whole numbers are among them.
    loaded.partial_fit(X, y + 1)
    assert_allclose(loaded.predict(X), in_parts(MODELS["Ridge"]()).partial_fit(X, y + 1).predict(X))
    known, unseen = (np.ptp(loaded.predict_interval(X[:1].assign(shop=s))) for s in ("shop 3", "x"))
    assert known < unseen < np.inf


def test_selectors_are_refused_on_categories(rng):
    X = pd.DataFrame({"a": rng.random(90), "b": rng.random(90), "city": list("xyz") * 30})
    with pytest.raises(ValueError, match="OneHotEncoder"):
        SelectFromModel(Ridge()).fit(X, X.a).transform(X)
    assert Ridge().fit(X, X.a).coef_.shape == (5,)
    assert list(SelectFromModel(Ridge()).fit(X[["a", "b"]], X.a).get_feature_names_out()) == ["a"]


def test_a_saved_fit_holds_no_rows(rng):
    X, y = rng.normal(size=(3000, 200)), rng.normal(size=3000)
    pickled = pickle.dumps(Ridge().fit(X, y))
    assert len(pickled) < 20_000
    with pytest.raises(ValueError, match="cannot continue"):
        pickle.loads(pickled).partial_fit(X, y)
