"""Make a grown forest obey monotonic constraints, as `trees/monotonic.py` describes."""

from dataclasses import replace

import numpy as np

from torchml._core.distributions.ordered import QuantileCurves
from torchml._core.learner import LEAVES
from torchml._core.robust import clip_wild, tempered
from torchml._core.threads import map_blocks
from torchml._core.trees.forest import Forest
from torchml._core.trees.kernels import criterion
from torchml._core.trees.monotonic import (
    Index,
    MonotonicForest,
    OrderedOutput,
    is_constrained,
    squeezed_forest,
    unsqueeze,
    with_fixed_splits,
)
from torchml._core.trees.training import TrainingRows
from torchml._core.validation.folds import at_most

# Large nodes come first because they are quicker. The search stops when a size is no better.
INDEX_SIZES = (-2560, -640, -160, -40, -10, LEAVES)
JUDGING_ROWS = 4000


def constrain(
    forest: Forest,
    bagged: Forest,
    table: TrainingRows,
    rows: np.ndarray,
    level: float | None,
    seed: int,
) -> MonotonicForest:
    """Fit the quantile curves and ranks from out-of-bag predictions of the training rows.

    `bagged` is the forest itself, or a bootstrapped one if the forest has too few out-of-bag rows.
    """
    random, nodes = np.random.default_rng([seed, 2**33]), forest.trees.nodes
    # Each constrained split is fixed to one side, drawn in proportion to its rows, so that the
    # trees together represent all rows.
    splits = np.flatnonzero(is_constrained(nodes, table.directions))
    goes_left = random.random(len(splits)) * nodes.size[splits] < nodes.size[splits + 1]
    outputs, (ranks, lines) = [], np.zeros((2, *forest.y.shape), np.int32)
    weights = tempered(np.ones(len(rows)) if table.weights is None else table.weights[rows])
    for output, y in enumerate(forest.y[rows].T):
        origin = float(np.median(y / 2) * 2)
        unit = float(np.abs(clip_wild(y / 2 - origin / 2)).max()) or 1.0
        index = Index(squeezed_forest(bagged, output, origin, unit), table.directions, level, 0)
        index = _choose_size(index, table, rows, weights, random)
        everyone = held_out = _out_of_bag(index, table)
        if bagged is not forest:
            own = replace(index, forest=squeezed_forest(forest, output, origin, unit))
            everyone = _out_of_bag(own, table)
        held_out = _filled(index, table, rows, held_out[rows])
        scale = criterion.scale_for(np.abs(y).max())
        curves = QuantileCurves.fit(unsqueeze(held_out), y * scale, weights)
        curves = replace(curves, values=curves.values / scale)
        outputs.append(ordered := OrderedOutput(origin, unit, level, index.size, curves))
        ranks[rows, output] = curves.ranks(ordered.lines(held_out), y, random.random(len(y)))
        lines[:, output] = ordered.lines(everyone)
    fixed = _out_of_bag_fixed(forest, table, goes_left)
    parts = table.directions, outputs, goes_left, ranks, fixed, lines
    return MonotonicForest(forest.trees, forest.y, forest.weights, *parts)


def _choose_size(
    index: Index,
    table: TrainingRows,
    rows: np.ndarray,
    weights: np.ndarray,
    random: np.random.Generator,
) -> Index:
    """Return the index that follows the target most closely out of bag."""
    judges = at_most(np.arange(len(rows)), JUDGING_ROWS, random)
    rows, shares = rows[judges], weights[judges] / weights[judges].sum()
    y, best, closest = index.forest.y[rows, 0], replace(index, size=LEAVES), -np.inf
    for size in INDEX_SIZES:
        if -size > len(weights) / 4:
            continue
        tried = replace(index, size=size)
        found = np.nan_to_num(_out_of_bag(tried, table, rows))
        found -= shares @ found
        # The curves undo any shift or stretch, so only the correlation counts.
        closeness = shares @ (found * y) / np.sqrt(shares @ found**2 + 1e-300)
        if closeness <= closest:
            break
        best, closest = tried, closeness
    return best


def _out_of_bag(index: Index, table: TrainingRows, rows: np.ndarray | None = None) -> np.ndarray:
    X, leaves = table.X if rows is None else table.X[rows], index.forest.out_of_bag_leaves(rows)
    return map_blocks(
        lambda block: index.of(X[block], leaves[block]),
        *(len(leaves), index.forest.rows_per_block, table.n_threads),
    )


def _filled(index: Index, table: TrainingRows, rows: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Give the rows that every tree drew their index from all the trees."""
    if (is_lost := np.isnan(found)).any():
        X = table.X[rows[is_lost]]
        found[is_lost] = index.of(X, index.forest.locate(X))
    return found


def _out_of_bag_fixed(forest: Forest, table: TrainingRows, goes_left: np.ndarray) -> np.ndarray:
    """List the out-of-bag leaves with the constrained splits fixed, in the layout of `Bagged`."""
    nodes = with_fixed_splits(forest.trees.nodes, table.directions, goes_left)
    absent = (np.flatnonzero(own >= 0).astype(np.int32) for own in forest.out_of_bag_leaves().T)
    return np.concatenate(
        [
            nodes.router.leaves(table.X, root, rows).ravel() - root
            for root, rows in zip(nodes.roots[:, None], absent, strict=True)
        ]
    )
