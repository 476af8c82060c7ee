"""Decide which nodes grow next, and hand them to the compiled grower in batches."""

from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from threading import local

import numpy as np

from torchml._core.threads import Cancellation
from torchml._core.trees.kernels import criterion
from torchml._core.trees.nodes import Nodes
from torchml._core.trees.presort import SortedRows
from torchml._core.trees.prune import best_first_splits, keep_splits, paying_splits
from torchml._core.trees.rules import Rules

# What one call of the grower returns: the records of some nodes, their category codes, and the
# tasks for the nodes that are still to be grown.
Batch = dict[str, np.ndarray]
# Below this many cells a thread costs more than it saves.
CELLS_PER_THREAD = 2**15


def grow(
    sample: SortedRows, rules: Rules, seed: int, poll: Callable[[], None], n_threads: int = 1
) -> tuple[Nodes, np.ndarray]:
    """Grow and prune a tree, and return its nodes and the loss of each.

    `sample` is reordered in place, so that the rows of each leaf end up together.
    """
    size = len(sample.rows)
    n_stored = 0 if sample.stored is None else len(sample.stored) - 1
    root = np.array([(0, n_stored, seed, np.inf, 0, size, 0)], criterion.TASK)
    if rules.max_leaves is not None:
        batches = _grow_promising(
            criterion.Grower(sample, rules, size, poll), root, rules.max_leaves
        )
    elif n_threads > 1 and size * len(sample.features) > 2 * CELLS_PER_THREAD:
        batches = _grow_in_threads(sample, rules, root, n_threads)
    else:
        batches = [criterion.Grower(sample, rules, size, poll).grow(root, True)]
    nodes, loss = _assemble(batches, sample.features["is_category"].astype(bool))
    if rules.max_leaves is not None:
        nodes, loss = keep_splits(nodes, loss, best_first_splits(nodes, loss, rules.max_leaves))
    if rules.split_cost > 0:
        nodes, loss = keep_splits(nodes, loss, paying_splits(nodes, loss, rules.split_cost))
    return nodes, loss


def _grow_promising(grower: criterion.Grower, root: np.ndarray, max_leaves: int) -> list[Batch]:
    """Grow, a level at a time, every node that best-first growth might reach.

    Best-first growth reaches splits in descending order of the smallest gain on their path from the
    root. The grower records that gain as the `priority` of the split's children.
    """
    batches, frontier, best = [], root, np.empty(0)
    for _ in range(max_leaves - 1):
        batches.append(grower.grow(frontier, False))
        children = batches[-1]["tasks"]
        best = np.sort(np.append(best, children["priority"][::2]))[1 - max_leaves :]
        bar = best[0] * (1 - 1e-9) if len(best) == max_leaves - 1 else -np.inf
        promising = children["priority"] >= bar
        frontier = children[promising]
        batches.append(_close(grower, children[~promising]))
        if not len(frontier):
            break
    return [*batches, _close(grower, frontier)]


def _close(grower: criterion.Grower, tasks: np.ndarray) -> Batch:
    """Make leaves of these nodes."""
    tasks["depth"] = np.iinfo(np.int32).max
    return grower.grow(tasks, False)


def _grow_in_threads(
    sample: SortedRows, rules: Rules, root: np.ndarray, n_threads: int
) -> list[Batch]:
    """Split large nodes one at a time, until there are enough subtrees to keep all threads busy."""
    size = len(sample.rows)
    subtree_size = max(size // (8 * n_threads), CELLS_PER_THREAD // len(sample.features))
    mine, batches = local(), []

    def work(task: np.ndarray) -> Batch:
        if not hasattr(mine, "grower"):
            mine.grower = criterion.Grower(sample, rules, size, cancellation.poll)
        return mine.grower.grow(task, task["size"][0] <= subtree_size)

    with ThreadPoolExecutor(n_threads) as pool, Cancellation() as cancellation:
        running = {pool.submit(work, root)}
        while running:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                batches.append(future.result())
                children = np.sort(batches[-1]["tasks"], order="size")[::-1]
                running |= {pool.submit(work, np.array([child])) for child in children}
    return batches


def _assemble(batches: list[Batch], is_category: np.ndarray) -> tuple[Nodes, np.ndarray]:
    """Number the nodes depth first, whichever batch grew them."""
    grown = batches[0]
    if len(batches) > 1:
        grown = {name: np.concatenate([batch[name] for batch in batches]) for name in grown}
    feature, size = grown["feature"], grown["size"]
    leaf_size = size * (feature < 0)
    nodes = Nodes(
        feature, grown["threshold"], grown["missing_left"], leaf_size, grown["codes"], is_category
    )
    if len(batches) == 1:
        return nodes, grown["loss"]
    order = np.argsort((grown["start"].astype(np.int64) << 32) - size, kind="stable")
    return nodes.take(order), grown["loss"][order]
