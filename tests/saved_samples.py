"""The fits that each format version keeps a file of, and the questions that they must answer.

`python tests/saved_samples.py` writes them for the current version. Run it when the version rises.
The folders of released versions must never change.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from public_models import MODELS, predictions, table_for

import torchml as ml

SAVED = Path(__file__).parent / "saved"
N_ROWS = 120
INTERVALS = [(0.5, "both"), (0.8, "both"), (0.9, "upper"), (0.9, "lower"), (0.999, "both")]
ROW = np.arange(N_ROWS)
WEIGHTS = ROW * 7 % 5 / 2
GROUPS = np.array(["north", "south", "west"])[ROW % 3]


def orders():
    """Return a frame with timestamps and many categories, and targets. Neither is random."""
    frame = pd.DataFrame(
        {
            "size": ROW * 37 % 101 / 10,
            "shop": [f"shop {i * 11 % 20}" for i in ROW],
            "sent": pd.date_range("2024-03-01", periods=N_ROWS, freq="29h", tz="Europe/Paris"),
        }
    )
    noise = (ROW * ROW * 13 % 31) ** 2 / 100
    return frame, frame["size"].to_numpy() + 9.0 * (ROW * 11 % 20 < 8) + noise


def new_orders():
    """Return fitted rows, rows between them, and an unseen shop."""
    frame = orders()[0]
    return pd.concat([frame[:3], frame[50:54].assign(size=4.25), frame[:1].assign(shop="new")])


def later_orders():
    frame = new_orders()
    return frame.assign(sent=frame["sent"] + pd.Timedelta(days=160))


def updated(model):
    X, y = orders()
    return model.fit(X[:100], y[:100]).update(X[100:], y[100:] + 3)


def two_outputs(model):
    X, y = orders()
    return model.fit(X, np.column_stack([y, 100 - y**2]))


def in_parts(model):
    X, y = orders()
    return model.partial_fit(X[:70], y[:70]).partial_fit(X[70:], y[70:], WEIGHTS[70:])


def stacked(model):
    X, y = orders()
    return model.fit(pd.concat([X[:40]] * 3), np.tile(y[:40], 3))


def with_ids(model):
    X, y = orders()
    return model.fit(X.assign(shop=[f"shop {i * 11 % 40}" for i in ROW]), y)


def tree(**options):
    return ml.tree.DecisionTreeRegressor(**options)


def conformal(model):
    return ml.conformal.ConformalRegressor(model, calibration_size=0.4, random_state=0)


SAMPLES = {
    **{
        f"{name}-weights": lambda make=make: make().fit(*orders(), WEIGHTS)
        for name, make in MODELS.items()
    },
    **{f"{name}-outputs": lambda make=make: two_outputs(make()) for name, make in MODELS.items()},
    **{f"{name}-updated": lambda make=make: updated(make()) for name, make in MODELS.items()},
    "DecisionTreeRegressor-timeless": lambda: updated(tree(time=None)),
    **{
        f"{name}-monotonic": lambda name=name: (
            MODELS[name]().set_params(monotonic_cst={"size": 1}).fit(*orders())
        )
        for name in ("ExtraTreesRegressor", "GradientBoostingRegressor")
    },
    "DecisionTreeRegressor-default": lambda: tree(quantile=[0.2, 0.8]).fit(*orders()),
    "DecisionTreeRegressor-mean": lambda: tree(criterion="squared_error").fit(*orders()),
    "DecisionTreeRegressor-monotonic": lambda: tree(
        min_samples_leaf=4, monotonic_cst={"size": 1}
    ).fit(*orders()),
    "DecisionTreeRegressor-repeats": lambda: stacked(tree(min_samples_leaf=1)),
    "RandomForestRegressor-repeats": lambda: stacked(MODELS["RandomForestRegressor"]()),
    "RandomForestRegressor-mean": lambda: (
        MODELS["RandomForestRegressor"]().set_params(criterion="squared_error").fit(*orders())
    ),
    "AutoQuantileForest-trees": lambda: (
        MODELS["AutoQuantileForest"]().set_params(n_estimators=8, quantile=0.8).fit(*orders())
    ),
    "GradientBoostingRegressor-ids": lambda: with_ids(MODELS["GradientBoostingRegressor"]()),
    "Ridge-parts": lambda: in_parts(MODELS["Ridge"]()),
    "ConformalRegressor-groups": lambda: conformal(tree()).fit(*orders(), groups=GROUPS),
    "ConformalRegressor-ridge": lambda: conformal(MODELS["Ridge"]()).fit(*orders()),
    "ConformalRegressor-auto": lambda: conformal(MODELS["AutoQuantileForest"]()).fit(*orders()),
}


def answers(sample, model):
    """Return what the model of a sample says, as lists."""
    if sample in MODELS:
        found = predictions(model, table_for(sample)[0][:8])
        return {key: values.tolist() for key, values in found.items()}
    X = new_orders()
    found = predictions(model, X)
    found |= {f"later {key}": values for key, values in predictions(model, later_orders()).items()}
    for coverage, side in INTERVALS:
        found[f"{coverage} {side}"] = np.array(model.predict_interval(X, coverage, side))
    if sample.endswith("groups"):
        found["groups"] = np.array(model.predict_interval(X, 0.7, groups=GROUPS[: len(X)]))
    if sample.startswith(("RandomForest", "ExtraTrees")):
        found["mean"], found["cdf"] = model.predict_mean(X), model.cdf(X, found["point"] + 0.01)
        found["draws"], found["shares"] = model.sample(X, 3, 0), model.neighbors(X, 2)[1]
        found["out of bag"] = model.oob_quantiles([0.5])[:8]
    if sample.startswith(("DecisionTree", "RandomForest", "ExtraTrees", "Auto")):
        found["importances"] = model.feature_importances_
    return {key: values.tolist() for key, values in found.items()}


def write_samples(folder):
    folder.mkdir(exist_ok=True)
    plain = {name: lambda name=name: MODELS[name]().fit(*table_for(name)) for name in MODELS}
    for sample, fit in (plain | SAMPLES).items():
        if not (folder / f"{sample}.pt").exists():
            model = fit()
            model.save(folder / f"{sample}.pt")
            (folder / f"{sample}.json").write_text(json.dumps(answers(sample, model)) + "\n")


if __name__ == "__main__":
    from torchml._io.migrations import FORMAT_VERSION

    write_samples(SAVED / f"version_{FORMAT_VERSION}")
