"""Ask an exported model as a service would, and compare it with `predict`."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd

import torchml as ml


def session_of(model, quantiles=None):
    with tempfile.TemporaryDirectory() as folder:
        ml.export.to_onnx(model, path := Path(folder) / "model.onnx", quantiles)
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 2
        return onnxruntime.InferenceSession(path, options)


def as_input(column, is_text):
    if is_text:
        return np.array(["" if pd.isna(cell) else str(cell) for cell in column], object)
    if column.dtype.kind == "M":
        column = column - pd.Timestamp(0, unit="s", tz=column.dt.tz and "UTC")
    if column.dtype.kind == "m":
        column = column / pd.Timedelta(seconds=1)
    return column.to_numpy(float, na_value=np.nan)


def ask(session, X):
    if not isinstance(X, pd.DataFrame):
        return session.run(None, {"X": np.asarray(X, float)})[0]
    X = X.rename(columns=str)
    feed = {i.name: as_input(X[i.name], "string" in i.type) for i in session.get_inputs()}
    return session.run(None, feed)[0]


def assert_same_answers(model, X, quantiles=(0.9, 0.003, 0.5, 0.27)):
    """Compare plain `predict`, and these levels."""
    for levels in (None, quantiles):
        expected, found = model.predict(X, levels), ask(session_of(model, levels), X)
        expected = expected[..., None] if levels is None else expected
        # An answer near zero can be the difference of larger terms, and has their rounding.
        atol = 1e-13 * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=atol, strict=True)
