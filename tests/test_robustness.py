"""Odd input gets a right answer or a clear error from every model."""

from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from public_models import MODELS, check_sound, predictions, table_for
from scipy import sparse

import torchml as ml

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
every_model = pytest.mark.parametrize("name", MODELS)
NAMES = st.sampled_from(list(MODELS))
more_examples = settings(max_examples=3 * settings().max_examples // 2)

LARGEST = float(np.finfo(float).max)
EXTREMES = st.sampled_from([0.0, -0.0, 5e-324, 1e-310, 1e-160, 1.0, 1e160, 1e308, LARGEST])
MAGNITUDES = EXTREMES | st.floats(0, LARGEST) | st.integers(0, 3).map(float)
NUMBERS = MAGNITUDES | MAGNITUDES.map(lambda value: -value)
DTYPES = st.sampled_from(["?", "i1", "u1", ">i2", "u4", "i8", ">u8", "f2", ">f4", ">f8", "g", "O"])
ODD_VALUES = st.sampled_from(
    [
        *(None, True, False, "auto", "sqrt", "", b"1", 1j, [], [0.2, 0.7], [[0.5]], {}, object),
        *(-1, 0, 1, 2, 2**31 - 1, 2**31, 2**63, 10**400, np.int8(127), np.uint64(2**64 - 1)),
        *(0.0, 5e-324, 0.3, 1 - 2**-53, 1.0, 2.5, LARGEST, np.inf, np.nan, np.float16(0.5)),
        *(np.array(2), np.array([0.5]), torch.tensor(0.5)),
    ]
)


def unaligned(array):
    if array.dtype == object:
        return array
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = st.sampled_from(
    [
        np.asfortranarray,
        unaligned,
        lambda array: np.flip(np.flip(array).copy()),
        lambda array: np.repeat(array, 3, axis=-1)[..., ::3],
        lambda array: np.broadcast_to(array, array.shape),  # read-only
        np.ndarray.tolist,
    ]
)


def plain_table(n_rows=30):
    random = np.random.default_rng(0)
    return random.integers(0, 9, (n_rows, 3)), *random.integers(1, 9, (2, n_rows))


@cache
def plain_model(name):
    return MODELS[name]().fit(*plain_table()[:2])


def assert_same(model, X, other, other_X):
    expected = predictions(other, other_X)
    for key, values in predictions(model, X).items():
        assert_allclose(values, expected[key], rtol=1e-5, atol=1e-5)


def assert_clear(error, *names):
    assert type(error) in (ValueError, TypeError), repr(error)
    assert any(name in str(error) for name in names), repr(error)


@more_examples
@given(name=NAMES, dtypes=st.tuples(*[DTYPES] * 3), layouts=st.tuples(*[LAYOUTS] * 3))
def test_storage_changes_nothing(name, dtypes, layouts):
    typed = [array.astype(dtype) for array, dtype in zip(plain_table(), dtypes, strict=True)]
    odd = [layout(array) for array, layout in zip(typed, layouts, strict=True)]
    plain = [array.astype(float) for array in typed]
    assert_same(MODELS[name]().fit(*odd), odd[0], MODELS[name]().fit(*plain), plain[0])


@every_model
def test_memory_mapped_arrays(name, tmp_path):
    plain, mapped = [array.astype(float) for array in plain_table()], []
    for index, array in enumerate(plain):
        np.save(tmp_path / f"{index}.npy", array)
        mapped.append(np.load(tmp_path / f"{index}.npy", mmap_mode="r"))
    assert_same(MODELS[name]().fit(*mapped), mapped[0], MODELS[name]().fit(*plain), plain[0])


@every_model
@pytest.mark.parametrize("form", [np.asarray, torch.as_tensor, sparse.csr_array])
def test_no_rows_get_no_answers(name, form):
    found = check_sound(plain_model(name), form(np.empty((0, 3))))
    assert found["point"].shape == found["low"].shape == (0,)
    assert found["levels"].shape == (0, 4)


@st.composite
def extreme_tables(draw):
    n_rows, n_columns = draw(st.integers(1, 24)), draw(st.integers(1, 3))
    X, new = (draw(arrays(float, (n, n_columns), elements=NUMBERS)) for n in (n_rows, 3))
    y = draw(arrays(float, draw(st.sampled_from([n_rows, (n_rows, 2)])), elements=NUMBERS))
    weights = draw(st.none() | arrays(float, n_rows, elements=MAGNITUDES))
    form = draw(st.sampled_from([np.asarray, sparse.csr_array]))
    return form(X), y, weights, form(np.vstack([X, new]))


@more_examples
@given(name=NAMES, table=extreme_tables())
def test_extreme_values(name, table):
    X, y, weights, new = table
    try:
        model = MODELS[name]().fit(X, y, weights)
        found = check_sound(model, new)
    except ValueError as error:
        overflow = ["overflow"] if name.startswith("Ridge") else []
        assert_clear(error, "sample_weight", "calibration_size", *overflow)
        return
    assert not np.isnan(model.score(X, y, weights))
    assert_array_equal(deepcopy(model).predict(new), found["point"])  # passes the checks of loading
    if not name.startswith("Ridge"):
        assert ((y.min() <= found["levels"]) & (found["levels"] <= y.max())).all()


@more_examples
@given(name=NAMES, data=st.data())
def test_odd_parameters(name, data):
    X, y, _ = plain_table()
    model = deepcopy(plain_model(name))
    before = model.predict(X)
    names = st.sampled_from(sorted(model.get_params(deep=False)))
    changes = data.draw(st.dictionaries(names, ODD_VALUES, min_size=1, max_size=2))
    original = {key: getattr(model, key) for key in changes}
    try:
        model.set_params(**changes).fit(X, y)
    except (ValueError, TypeError) as error:
        assert_clear(error, *changes)
        assert_array_equal(model.set_params(**original).predict(X), before)
    else:
        check_sound(model, X)


@more_examples
@given(name=NAMES, value=ODD_VALUES)
def test_odd_levels_and_coverages(name, value):
    model, X = plain_model(name), plain_table()[0]
    for argument, method in (("quantiles", model.predict), ("coverage", model.predict_interval)):
        try:
            assert not np.isnan(method(X, **{argument: value})).any()
        except (ValueError, TypeError) as error:
            assert_clear(error, argument)


@given(
    y=NUMBERS, ends=st.lists(NUMBERS | st.sampled_from([-np.inf, np.inf]), min_size=2, max_size=2)
)
def test_metrics_of_extreme_values(y, ends):
    low, high = sorted(ends)
    assert ml.metrics.crps([y, y], [[low, high]] * 2, [0.1, 0.9]) >= 0
    if low == high and np.isinf(low):
        with pytest.raises(ValueError, match="no width"):
            ml.metrics.interval_score([y], [low], [high], 0.8)
    else:
        assert ml.metrics.interval_score([y], [low], [high], 0.8) >= high - low


@pytest.mark.parametrize("seed", range(5))
def test_means_of_the_largest_floats_stay_finite(seed):
    random = np.random.default_rng(seed)
    X, y = random.random((60, 2)), random.choice([-LARGEST, 1.0, LARGEST], 60)
    model = MODELS["ExtraTreesRegressor"]().fit(X, y, 10.0 ** random.choice([-30, 0, 0.5], 60))
    assert np.isfinite(model.predict_mean(X)).all()


@pytest.mark.parametrize("name", MODELS)
def test_no_call_pairs_rows_that_were_reordered(name):
    X, y = table_for(name)
    model, backwards = MODELS[name]().fit(X, y), pd.Series(y)[::-1]
    for call in (
        lambda: model.fit(X, backwards),
        lambda: model.fit(X, y, backwards),
        lambda: model.fit(X, y, clusters=backwards),
        lambda: model.score(X, backwards),
        lambda: model.cdf(X, backwards),
    ):
        with pytest.raises(ValueError, match="index labels in another order"):
            call()
