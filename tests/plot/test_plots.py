import io
import itertools
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

import torchml as ml
from torchml.tree import DecisionTreeRegressor

plt.switch_backend("agg")
ODD_NAME = 'cost in $ or $\\oops "net"'


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def data(rng):
    X = pd.DataFrame(
        {
            ODD_NAME: rng.random(1500),
            "town": rng.choice([f"a town with a long name, number {i}" for i in range(20)], 1500),
            "sent": pd.date_range("2024-03-01", periods=1500, freq="7h", tz="Europe/Paris"),
        }
    )
    by_town = X["town"].str[-1].astype(int) / 10
    return X, 3 * X[ODD_NAME] + by_town + np.arange(1500) / 1000 + rng.normal(size=1500) / 10


@pytest.fixture
def model(data):
    return DecisionTreeRegressor(min_samples_leaf=20).fit(*data)


def rendered(ax):
    ax.figure.savefig(io.BytesIO())
    return ax


@pytest.mark.parametrize("size", [None, (3, 2.5), (12, 3), (4, 10)])
def test_no_tree_text_overlaps_or_leaves_the_axes(model, size):
    ax = ml.plot.tree(model, max_categories=3)
    if size:
        ax.figure.set_size_inches(size)
    boxes = [(text.get_bbox_patch() or text).get_window_extent() for text in rendered(ax).texts]
    assert len(boxes) == 31 + 30
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(ax.bbox.padded(1).count_contains(box.corners()) == 4 for box in boxes)


def test_tree_boxes_say_what_the_text_says(model):
    ax = Figure().add_subplot()
    assert ml.plot.tree(model, ax, max_depth=1) is ax
    drawn = " ".join(text.get_text().replace("\n", " ") for text in rendered(ax).texts)
    assert ODD_NAME in drawn
    for line in ml.tree.export_text(model, max_depth=1).splitlines()[1::2]:
        assert line.split("|--- ")[1].split("  (")[0] in drawn


def test_a_lone_leaf_and_a_very_deep_tree():
    X, y = np.arange(1100)[:, None], np.arange(1100) % 2
    assert len(rendered(ml.plot.tree(DecisionTreeRegressor().fit(X, 0 * y))).texts) == 1
    deep = DecisionTreeRegressor(criterion="squared_error", min_samples_leaf=1).fit(X, y)
    texts = ml.plot.tree(deep, Figure().add_subplot(), max_depth=None).texts
    assert sum(text.get_text().endswith("\n1 row") for text in texts) == 1100


def test_intervals_mark_the_rows_outside(model, data):
    X, y = data
    low, high = model.predict_interval(X, 0.5)
    outside = (y < low) | (y > high)
    ax = rendered(ml.plot.intervals(model, X, y.rename(ODD_NAME), coverage=0.5, max_rows=1500))
    assert sorted(ax.collections[1].get_offsets()[:, 1]) == sorted(y[outside])
    assert ax.get_title() == f"50% intervals cover {1 - outside.mean():.1%} of 1,500 rows"
    assert ax.get_ylabel() == ODD_NAME


def test_infinite_ends_tensors_groups_and_several_outputs(rng):
    X, y = torch.tensor(rng.random((40, 2))), torch.tensor(rng.random((40, 2)))
    groups = [0] * 39 + [1]
    model = ml.conformal.ConformalRegressor(ml.linear_model.Ridge()).fit(X, y, groups=groups)
    ax = rendered(ml.plot.intervals(model, X[-1:], y[-1:], output=1, groups=groups[-1:]))
    band = ax.patches[0].get_data()
    assert (band.baseline.item(), band.values.item()) == ax.get_ylim()
    assert ax.collections[0].get_offsets()[0, 1] == y[-1, 1].item()


def test_calibration_shows_the_measured_coverage(model, data):
    X, y = data
    points = rendered(ml.plot.calibration(model, X, y, side="upper")).lines[0].get_xydata()
    for asked, covered in points:
        assert covered == np.mean(y <= model.predict_interval(X, asked, "upper")[1])


def test_importances_are_sorted_and_named(model):
    ax = rendered(ml.plot.importances(model, max_columns=2))
    assert [bar.get_width() for bar in ax.patches] == sorted(model.feature_importances_)[:0:-1]
    assert ax.get_yticklabels()[0].get_text() == ODD_NAME


def test_bad_arguments_leave_no_figure(model, data):
    X, y = data
    for call, message in [
        (lambda: ml.plot.intervals(model, X, y[:5]), "y has 5 rows"),
        (lambda: ml.plot.intervals(model, X[:0], y[:0]), "at least one row"),
        (lambda: ml.plot.calibration(model, X, y, output=1), "output"),
        (lambda: ml.plot.importances(ml.linear_model.Ridge().fit(X, y)), "feature_importances_"),
        (lambda: ml.plot.tree(model, 3), "ax must be"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert not plt.get_fignums()


@pytest.mark.parametrize("draw", [ml.plot.tree, ml.plot.importances])
def test_missing_matplotlib_says_what_to_install(draw, model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        draw(model)
