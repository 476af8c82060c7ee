"""The defaults are right on everyday tables, on which noise could mislead a model about itself."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from torchml.conformal import ConformalRegressor
from torchml.ensemble import AutoQuantileForest, GradientBoostingRegressor, RandomForestRegressor
from torchml.metrics import coverage, pinball_loss
from torchml.tree import DecisionTreeRegressor, export_text

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LEVELS = [0.1, 0.5, 0.9]
DEFAULTS = {
    "tree": DecisionTreeRegressor,
    "forest": partial(RandomForestRegressor, random_state=0),
    "booster": partial(GradientBoostingRegressor, n_estimators=150, random_state=0),
    "auto": partial(AutoQuantileForest, n_estimators=30, random_state=0),
}
PLAIN = {
    "plain tree": partial(DecisionTreeRegressor, min_samples_leaf=5),
    "plain forest": partial(RandomForestRegressor, min_samples_leaf=5, random_state=0),
}


def with_models(makers):
    return pytest.mark.parametrize("make", makers.values(), ids=makers)


defaults, plain_too = with_models(DEFAULTS), with_models(DEFAULTS | PLAIN)
ensembles = with_models({name: DEFAULTS[name] for name in ("forest", "booster", "auto")})


def depots(codes, **columns):
    return pd.DataFrame({"depot": [f"depot {code}" for code in codes], **columns})


def error(predicted, truth):
    return np.abs(predicted - truth).mean()


def over_a_constant(predicted, y_new, y, level):
    constant = np.full(len(y_new), np.quantile(y, level))
    return pinball_loss(y_new, predicted, level) / pinball_loss(y_new, constant, level)


def noisy_line(rng, n_rows=5000):
    X = rng.normal(size=(n_rows, 10))
    return X, X[:, 0] + rng.normal(size=n_rows)


@defaults
@pytest.mark.parametrize("period", [5, 10])
def test_rows_that_come_in_a_cycle(rng, make, period):
    shift, x = np.arange(4000) % period, rng.normal(size=4000)
    X, y = depots(shift, x=x), 2 * x + rng.normal(0, 20, period)[shift] + rng.normal(size=4000)
    model = make().fit(X[:1000], y[:1000])
    assert 0.74 < coverage(y[1000:], *model.predict_interval(X[1000:], 0.8)) < 0.87


@defaults
def test_a_tariff_is_learnt_and_known_to_be_exact(rng, make):
    code, tariff = rng.integers(120, size=3000), rng.lognormal(2, 1.2, 120)
    model, X = make().fit(depots(code), tariff[code]), depots(range(120))
    low, high = model.predict_interval(X, 0.8)
    assert error(model.predict(X), tariff) < 0.05 * tariff.std()
    assert np.mean(high - low) < 0.2 * tariff.std()


@plain_too
def test_new_features_after_repeated_ones(rng, make):
    well = np.append(np.arange(250).repeat(8), np.arange(250, 3250))
    X = rng.random((3250, 3))[well]
    y = X[:, 0] + rng.normal(size=3250)[well] + rng.normal(0, 0.1, 5000)
    model = make().fit(X[:2000], y[:2000])
    low, high = model.predict_interval(X[2000:], 0.8)
    assert 0.72 < coverage(y[2000:], low, high) < 0.9
    if make is not PLAIN["plain tree"]:  # whose intervals come from nodes of several wells
        known_low, known_high = model.predict_interval(X[:2000], 0.8)
        assert np.mean(known_high - known_low) < 0.5 * np.mean(high - low)


@plain_too
def test_intervals_hold_for_new_clusters(rng, make):
    patient = np.append(np.arange(200).repeat(10), np.arange(200, 3200))
    X = np.column_stack([rng.random((3200, 3))[patient], rng.random(5000)])
    y = rng.normal(size=3200)[patient] + rng.normal(0, 0.1, 5000)
    model = make().fit(X[:2000], y[:2000], clusters=[f"p{i}" for i in patient[:2000]])
    assert 0.72 < coverage(y[2000:], *model.predict_interval(X[2000:], 0.8)) < 0.9
    if make in DEFAULTS.values():
        assert over_a_constant(model.predict(X[2000:]), y[2000:], y[:2000], 0.5) < 1.05


@plain_too
def test_a_few_clusters_promise_no_more_than_a_few_rows(rng, make):
    X, y = noisy_line(rng, 600)
    model = make().fit(X, y, clusters=np.arange(600) % 6)
    assert_array_equal(model.predict_interval(X[:1], 0.9), [[-np.inf], [np.inf]])
    with pytest.raises(ValueError, match="clusters has 2 labels"):
        model.fit(X, y, clusters=[1, 2])


@defaults
def test_star_ratings_get_short_intervals(rng, make):
    X = rng.integers(5, size=(6000, 2))
    y = (X.mean(axis=1) + 1 + rng.normal(0, 0.45, 6000)).round().clip(1, 5)
    low, high = make().fit(X[:3000], y[:3000]).predict_interval(X[3000:], 0.8)
    assert coverage(y[3000:], low, high) > 0.78
    assert np.mean(high - low) < 2


@with_models({name: DEFAULTS[name] for name in ("tree", "forest")})
def test_intervals_of_counts_keep_their_end_values(make):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.integers(2, size=(6000, 1))
        y = rng.poisson(rng.uniform(1, 6) * (1 + X[:, 0]))
        model = make().fit(X[:2000], y[:2000])
        assert coverage(y[2000:], *model.predict_interval(X[2000:], 0.8)) > 0.77


def test_a_table_of_counts(rng):
    size = rng.integers(5, size=80_000)
    counts = pd.DataFrame({"size": size, "items": rng.poisson(2 + 3 * size)}).value_counts()
    table = counts.index.to_frame()
    tree = DecisionTreeRegressor().fit(table[["size"]], table["items"], counts.to_numpy())
    assert error(tree.predict(pd.DataFrame({"size": range(5)})), 2 + 3 * np.arange(5)) <= 1


@defaults
@pytest.mark.parametrize("rows_each", [4, 15])
def test_ids_that_matter(rng, make, rows_each):
    code, effect = np.arange(2000) // rows_each, rng.normal(0, 10, 2000 // rows_each + 1)
    X = depots(code, noise=rng.random(2000))
    model = make().fit(X, effect[code] + rng.normal(size=2000))
    assert error(model.predict(X.assign(noise=rng.random(2000))), effect[code]) < 1.3


@defaults
def test_one_rare_category(rng, make):
    code = np.append([0] * 20, rng.integers(1, 150, 2980))
    X = depots(code, x=rng.random(3000))
    model = make().fit(X, X["x"] + 12 * (code == 0) + rng.normal(size=3000))
    assert model.predict(depots([0] * 50, x=rng.random(50))).mean() > 11


@defaults
def test_categories_that_differ_only_in_spread(rng, make):
    code = rng.integers(200, size=4000)
    model = make(quantile=0.9).fit(depots(code), rng.normal(0, 1 + 9 * (code % 2)))
    bounds = model.predict(depots(range(200)))
    assert bounds[::2].mean() < 2.5
    assert bounds[1::2].mean() > 10


@defaults
def test_ids_that_mean_nothing(rng, make):
    X = depots(rng.integers(700, size=6000), x=rng.random(6000))
    y = 3 * X["x"] + rng.normal(size=6000)
    with_ids, without = (
        pinball_loss(
            y[2000:], make().fit(table[:2000], y[:2000]).predict(table[2000:], LEVELS), LEVELS
        )
        for table in (X, X[["x"]])
    )
    assert with_ids < 1.03 * without


@plain_too
def test_an_unseen_category(rng, make):
    code = np.append(rng.integers(100, size=2000), rng.integers(100, 2000, 3000))
    X, y = depots(code, x=rng.random(5000)), rng.normal(0, 6, 2000)[code] + rng.normal(size=5000)
    model = make().fit(X[:2000], y[:2000])
    assert 0.68 < coverage(y[2000:], *model.predict_interval(X[2000:], 0.8)) < 0.92
    if make in DEFAULTS.values():
        assert np.mean(y[2000:] > model.predict(X[2000:], 0.9)) < 0.2
    mixed = X[1990:2010]  # each row gets its own kind of answer, whichever rows it comes with
    one_by_one = [
        (*model.predict_interval(mixed[i : i + 1]), model.predict(mixed[i : i + 1], 0.9))
        for i in range(20)
    ]
    assert_array_equal(
        np.hstack(one_by_one), [*model.predict_interval(mixed), model.predict(mixed, 0.9)]
    )


@defaults
def test_a_grade_that_no_row_had_lies_between_its_neighbours(rng, make):
    grades = pd.CategoricalDtype(["poor", "fair", "good", "fine", "best"], ordered=True)
    rank = np.append(rng.choice([0, 1, 2, 4], 500), 3)
    X = pd.DataFrame({"grade": pd.Categorical.from_codes(rank, dtype=grades)})
    model = make().fit(X[:500], 10 * rank[:500] + rng.normal(size=500))
    assert 19 < model.predict(X[500:]) < 41


def test_a_tree_shows_splits_on_statistics_as_sets_of_categories(rng):
    code = np.arange(3000) % 600
    X = depots(code, x=rng.random(3000))
    tree = DecisionTreeRegressor().fit(
        X, rng.normal(0, 3, 600)[code] + 9 * X["x"] + rng.normal(size=3000)
    )
    assert tree._fitted.state.predictor.encoding.statistics
    nodes, new = tree.tree_, pd.concat([X[:100], depots([999], x=0.5)])
    for (depot, x), leaf in zip(new.to_numpy(), tree.leaf_indices(new), strict=True):
        node = 0
        while nodes.feature[node] >= 0:
            if nodes.feature[node] == 0:
                is_left = nodes.missing_go_to_left[node] != (depot in nodes.categories(node))
            else:
                is_left = x <= nodes.threshold[node]
            node = (nodes.children_left if is_left else nodes.children_right)[node]
        assert node == leaf
    assert "depot in {'depot " in export_text(tree)


@defaults
@pytest.mark.parametrize("trained", [0.5, 0.99])
def test_a_far_level_of_rare_claims(rng, make, trained):
    X = rng.random((35_000, 5))
    y = (rng.random(35_000) < 0.05 + 0.05 * X[:, 1]) * rng.lognormal(6, 1, 35_000)
    bounds = make(quantile=trained).fit(X[:5000], y[:5000]).predict(X[5000:], 0.99)
    assert over_a_constant(bounds, y[5000:], y[:5000], 0.99) < 1.05
    assert 0.005 < np.mean(y[5000:] > bounds) < 0.016


@defaults
def test_quantiles_hold_their_share(rng, make):
    X = rng.random((6000, 8))
    y = 6 * X[:, :4].sum(axis=1) + rng.normal(0, 0.3, 6000)
    quantiles = make().fit(X[:1500], y[:1500]).predict(X[1500:], LEVELS)
    assert_allclose((y[1500:, None] <= quantiles).mean(axis=0), LEVELS, atol=0.04)


def test_quantiles_that_are_not_shown_to_be_off_stay_plain(rng):
    y = rng.exponential(size=1000)
    found = DecisionTreeRegressor().fit(np.zeros((1000, 1)), y).predict([[0]], [0.1, 0.5, 0.937])
    assert_allclose(found[0], np.quantile(y, [0.1, 0.5, 0.937], method="averaged_inverted_cdf"))


@defaults
@pytest.mark.parametrize("spoil", ["targets", "weight"])
def test_wild_rows_spoil_no_others(rng, make, spoil):
    X = rng.random((3000, 4))
    truth = 8 * X[:, :3].sum(axis=1)
    y, weights = truth[:1200] + rng.normal(size=1200), np.ones(1200)
    clean = make().fit(X[:1200], y)
    if spoil == "targets":
        y[:3] = 1e6, -1e8, 5e4
    else:
        weights[0] = 1e6
    spoilt = make().fit(X[:1200], y, weights)
    for measure in (
        lambda model: error(model.predict(X[1200:]), truth[1200:]),
        lambda model: np.median(np.diff(model.predict_interval(X[1200:], 0.8), axis=0)),
    ):
        assert measure(spoilt) < 1.3 * measure(clean) + 0.03  # of a noise of 1


def test_a_split_that_pays_only_with_the_next(rng):
    X = rng.integers(2, size=(1500, 2))
    tree = DecisionTreeRegressor().fit(X, 8 * (X[:, 0] ^ X[:, 1]) + rng.normal(size=1500))
    assert_allclose(tree.predict([[0, 0], [0, 1], [1, 0], [1, 1]]), [0, 8, 8, 0], atol=0.3)


@with_models({name: DEFAULTS[name] for name in ("tree", "forest")})
def test_each_output_counts_alike_whatever_its_unit(rng, make):
    X = rng.random((800, 3))
    y, units = X[:, :2] + rng.normal(0, 0.05, (800, 2)), np.array([2.0**20, 1])
    assert_allclose(make().fit(X, y * units).predict(X) / units, make().fit(X, y).predict(X))


@with_models(
    DEFAULTS
    | PLAIN
    | {
        "conformal": lambda **options: ConformalRegressor(
            DecisionTreeRegressor(**options), random_state=0
        )
    }
)
def test_intervals_hold_the_median_and_amounts_stay_amounts(rng, make):
    X = rng.random((1500, 2))
    model = make(quantile=0.8).fit(X[:400], rng.exponential(np.exp(6 * X[:400, 0])))
    for share in (0.02, 0.5, 0.9, 0.97):
        low, high = model.predict_interval(X, share)
        assert ((low >= 0) & (low <= model.predict(X, 0.5)) & (model.predict(X, 0.5) <= high)).all()
    assert model.predict_interval(X, 0.97, "lower")[0].min() >= 0


@ensembles
def test_every_row_serves_to_calibrate_a_far_interval(rng, make):
    X, y = noisy_line(rng, 2500)
    assert np.isfinite(make().fit(X[:, :2], y).predict_interval(X[:3, :2], 0.999)).all()


@defaults
def test_noise_earns_no_importance(rng, make):
    X = pd.DataFrame(rng.random((1500, 3))).assign(on_sale=rng.integers(2, size=1500))
    assert make().fit(X, X["on_sale"] + rng.normal(size=1500)).feature_importances_[3] > 0.6


def test_a_forest_of_the_mean_sizes_itself_too(rng):
    X, y = noisy_line(rng, 3000)
    forest = partial(RandomForestRegressor, criterion="squared_error", random_state=0)
    tuned, fine = (
        error(
            forest(min_samples_leaf=leaf).fit(X[:2000, :1], y[:2000]).predict(X[2000:, :1]),
            X[2000:, 0],
        )
        for leaf in ("auto", 2)
    )
    assert tuned < 0.5 * fine


def test_the_default_tree_is_repeatable_without_a_seed(rng):
    X = depots(rng.integers(100, size=1000), x=rng.random(1000))
    y = X["x"] + rng.normal(0, 0.1, 1000)
    first, second = (DecisionTreeRegressor(n_jobs=n).fit(X, y) for n in (1, 2))
    assert_array_equal(first.predict(X, LEVELS), second.predict(X, LEVELS))
    assert_array_equal(first.predict_interval(X), second.predict_interval(X))


@pytest.mark.parametrize("copies", [2, 10])
def test_conformal_holds_clusters_out_together(rng, copies):
    X, y = noisy_line(rng)
    model = ConformalRegressor(
        RandomForestRegressor(n_estimators=20, random_state=0), random_state=0
    )
    model.fit(
        np.tile(X[:1200], (copies, 1)),
        np.tile(y[:1200], copies),
        clusters=np.tile(range(1200), copies),
    )
    assert 0.75 < coverage(y[1200:], *model.predict_interval(X[1200:], 0.8)) < 0.86


@pytest.mark.parametrize("leaf", [1, 5])
def test_a_tree_of_noise_splits_still_covers(rng, leaf):
    X, y = noisy_line(rng)
    tree = DecisionTreeRegressor(min_samples_leaf=leaf).fit(X[:1000], y[:1000])
    assert 0.75 < coverage(y[1000:], *tree.predict_interval(X[1000:], 0.8)) < 0.86


def test_many_categories_with_signal_are_used(rng):
    group = rng.integers(100, size=3000)
    X = pd.DataFrame({"x": rng.random(3000), "group": [f"g{code}" for code in group]})
    y = 3 * X["x"] + 2 * rng.normal(size=100)[group] + rng.normal(size=3000)
    forest = RandomForestRegressor(n_estimators=20, random_state=0).fit(X[:1200], y[:1200])
    assert forest.feature_importances_[1] > 0.4


def test_auto_learns_the_cells_of_a_discrete_table(rng):
    X = rng.integers(3, size=(8000, 2))
    centre = X[:, 0] * X[:, 1]
    y = centre + rng.normal(size=8000)
    model = AutoQuantileForest(n_estimators=30, random_state=0).fit(X[:2000], y[:2000])
    ideal = pinball_loss(y[2000:], centre[2000:, None] + [-1.2816, 0, 1.2816], LEVELS)
    assert pinball_loss(y[2000:], model.predict(X[2000:], LEVELS), LEVELS) < 1.02 * ideal


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("share", [0.08, 0.25, 0.5, 0.9])
@pytest.mark.parametrize("n_rows", [800, 2500])
def test_random_ids_do_not_harm_a_target_of_two_values(rng, level, share, n_rows):
    X = pd.DataFrame({"id": [f"id{code}" for code in rng.integers(1000, size=n_rows + 5000)]})
    y = (rng.random(len(X)) < share) * 1.0
    tree = DecisionTreeRegressor(quantile=level).fit(X[:n_rows], y[:n_rows])
    constant = np.full(5000, np.quantile(y[:n_rows], level))
    ours, plain = (pinball_loss(y[n_rows:], p, level) for p in (tree.predict(X[n_rows:]), constant))
    assert ours < 1.05 * plain


@pytest.mark.parametrize("n_wild", [3, 8, 30, 90])
def test_wild_targets_that_lie_together_get_no_leaf(n_wild):
    rng = np.random.default_rng(n_wild)
    X = rng.random((3000, 3))
    y = 10 + 3 * X[:, 0] + rng.normal(size=3000)
    y[rng.choice(3000, n_wild - 2, replace=False)] *= 1000
    y[X[:, 1].argsort()[:2]] *= 1000
    predicted = DecisionTreeRegressor().fit(X, y).predict(X)
    assert np.abs(predicted - 10 - 3 * X[:, 0]).mean() < 0.3
