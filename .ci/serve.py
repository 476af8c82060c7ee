"""`export` a booster into this folder, or `serve` it where torch and torchml are not installed."""

import sys
from importlib.util import find_spec

import numpy as np

LEVELS = [0.1, 0.5, 0.9]
rng = np.random.default_rng(0)
rows = {
    "sent": 1.7e9 + 3600 * np.arange(400),
    "carrier": np.append(rng.choice(["post", "courier"], 398), ["", "drone"]).astype(object),
    "km": np.where(rng.random(400) < 0.1, np.nan, rng.integers(1, 500, 400)),
}


def export():
    import pandas as pd

    import torchml as ml

    X = pd.DataFrame(rows).assign(sent=pd.to_datetime(rows["sent"], unit="s"))
    y = X["km"].fillna(0) / 20 + rng.exponential(np.where(X["carrier"] == "post", 12, 2))
    model = ml.ensemble.GradientBoostingRegressor(random_state=0).fit(X[:300], y[:300])
    ml.export.to_onnx(model, "booster.onnx", LEVELS)
    np.save("expected.npy", model.predict(X, LEVELS))


def serve():
    import onnxruntime

    assert not any(map(find_spec, ("torch", "torchml")))
    (found,) = onnxruntime.InferenceSession("booster.onnx").run(None, rows)
    np.testing.assert_allclose(found, np.load("expected.npy"), rtol=1e-9, strict=True)


{"export": export, "serve": serve}[sys.argv[1]]()
