"""The inputs and the output of an exported file, and what is refused."""

import os
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from served import ask, assert_same_answers, session_of
from sklearn.exceptions import NotFittedError

import torchml as ml
from torchml._inputs import Schema
from torchml.export import _proto
from torchml.export._columns import read_features

Ridge = ml.linear_model.Ridge


@pytest.fixture
def data(rng):
    X = rng.normal(size=(60, 2))
    return X, X[:, 0] + rng.normal(size=60)


def signature(values):
    return [(value.name, value.type, value.shape) for value in values]


def test_an_array_is_one_input(data):
    session = session_of(Ridge().fit(*data), [0.9, 0.1])
    assert signature(session.get_inputs()) == [("X", "tensor(double)", ["rows", 2])]
    assert signature(session.get_outputs()) == [("prediction", "tensor(double)", ["rows", 2])]
    assert session.get_modelmeta().custom_metadata_map == {"quantiles": "[0.9, 0.1]"}
    assert ask(session_of(Ridge().fit(*data), 0.5), data[0]).shape == (60, 1)


def test_each_column_of_a_frame_is_an_input():
    X = pd.DataFrame({"n": [1, 2], "flag": [True, False], "none": np.nan, "text": ["a", "b"]})
    session = session_of(ml.tree.DecisionTreeRegressor().fit(X, [1, 2]))
    kinds = ["tensor(double)", "tensor(string)"] * 2
    assert signature(session.get_inputs()) == list(zip(X, kinds, [["rows"]] * 4, strict=True))


@pytest.mark.parametrize("zone", [None, "UTC", "+05:45", "America/New_York", "Australia/Lord_Howe"])
def test_a_timestamp_in_seconds_gives_the_same_features(zone, rng, evaluate):
    changes = pd.date_range("2024-03-09", "2024-04-08", freq="30min", unit="us").to_numpy()
    far = rng.integers(-(10**10), 3 * 10**10, 2000).astype("M8[s]")
    fine = rng.integers(0, 4 * 10**15, 500).astype("M8[us]")
    times = pd.Series(np.concatenate([changes, changes - np.timedelta64(1, "s"), far, fine]))
    times = times if zone is None else times.dt.tz_localize("UTC").dt.tz_convert(zone)
    waits = rng.integers(-(10**14), 10**14, len(times)).astype("m8[ns]")
    X = pd.DataFrame({"time": times, "wait": waits})
    X.iloc[5] = None
    schema = Schema.learn(X[:100])[0]
    np.testing.assert_array_equal(evaluate(read_features(schema), X), schema.encode(X))


@pytest.mark.parametrize("number", [1e-60, 1 + 1e-12])
def test_no_constant_is_optimised_away(number, evaluate):
    def compute(x):
        x = abs(x)  # onnxruntime simplifies only between operators
        found = x + number, x - number, number - x, number * x, x / number
        return np.concatenate([-each for each in found], axis=1)

    X = np.array([[1e-60], [3.0]])
    np.testing.assert_array_equal(evaluate(compute(read_features(Schema(1))), X), compute(X))


def test_ridge_answers_nan_where_predict_would_raise(data):
    session = session_of(Ridge(time=1).fit(data[0], abs(data[1])), [0.1, 0.9])
    found = ask(session, [[np.nan, 9], [np.inf, 0], [0, np.nan], [0, 0]])
    np.testing.assert_array_equal(np.isnan(found).all(axis=1), [True, True, True, False])


def test_an_edited_weight_is_exported(data):
    model = Ridge().fit(*(torch.tensor(part, dtype=torch.float32) for part in data))
    model.weight[1] = 7
    assert_same_answers(model, data[0])


@pytest.mark.parametrize(
    "model",
    [
        ml.ensemble.RandomForestRegressor(),
        ml.ensemble.AutoQuantileForest(),
        ml.conformal.ConformalRegressor(Ridge()),
        "model.pt",
    ],
)
def test_other_models_are_refused_for_one_that_exports(model):
    with pytest.raises(TypeError, match=f"{type(model).__name__} cannot.*GradientBoosting"):
        ml.export.to_onnx(model, "model.onnx")


def test_a_batch_of_tasks_is_refused(data):
    X, y = data
    with pytest.raises(ValueError, match=r"batch of tasks.*one task can"):
        session_of(Ridge().fit(torch.tensor(X).reshape(2, 30, 2), torch.tensor(y).reshape(2, 30)))


def test_bad_arguments_are_named(data):
    with pytest.raises(NotFittedError):
        session_of(Ridge())
    with pytest.raises(ValueError, match="quantiles"):
        session_of(Ridge().fit(*data), [0.5, 1])
    with pytest.raises(FileNotFoundError, match="folder"):
        ml.export.to_onnx(Ridge().fit(*data), "nowhere/model.onnx")
    with pytest.raises(ValueError, match="needs a name"):
        session_of(Ridge().fit(pd.DataFrame(data[0], columns=["", "a"]), data[1]))
    with pytest.raises(ValueError, match="'a' is not valid Unicode"):
        session_of(Ridge().fit(pd.DataFrame({"a": ["\ud800", "b"]}, dtype=object), [1, 2]))


def test_a_missing_package_is_named(data, monkeypatch):
    monkeypatch.delitem(sys.modules, _proto.__name__)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"\[onnx\]"):
        ml.export.to_onnx(Ridge().fit(*data), "model.onnx")


def test_a_failed_export_leaves_the_old_file_whole(data, tmp_path, monkeypatch):
    def fail(_):
        raise OSError("No space left")

    (path := tmp_path / "model.onnx").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        ml.export.to_onnx(Ridge().fit(*data), path)
    monkeypatch.setattr(_proto, "MOST_BYTES", 10)
    with pytest.raises(ValueError, match="too large"):
        ml.export.to_onnx(Ridge().fit(*data), path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]
