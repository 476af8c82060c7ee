"""Prune a grown tree, either to a number of leaves or by cost-complexity pruning."""

import heapq
from dataclasses import replace

import numpy as np

from torchml import _predictor
from torchml._core.trees.nodes import LEAF, Nodes


def keep_splits(nodes: Nodes, loss: np.ndarray, keep: np.ndarray) -> tuple[Nodes, np.ndarray]:
    """Make leaves of the splits not kept. A kept split's parent must be kept."""
    order = np.flatnonzero(keep[nodes.parent] | (nodes.parent < 0))
    kept = keep[order]
    remaining = nodes.take(order)
    pruned = replace(
        remaining,
        feature=np.where(kept, remaining.feature, np.int32(LEAF)),
        threshold=np.where(kept, remaining.threshold, LEAF),
        missing_left=kept & remaining.missing_left,
        leaf_size=np.where(kept, 0, nodes.size[order]).astype(np.int32),
        codes=nodes.take(np.flatnonzero(keep)).codes,
    )
    return pruned, loss[order]


def best_first_splits(nodes: Nodes, loss: np.ndarray, max_leaves: int) -> np.ndarray:
    """Mark the splits made by always taking the one that gains most."""
    # Rounded, so that ties go to the first node whatever the units of y.
    mantissa, exponent = np.frexp(nodes.gains(loss) / (loss[0] or 1))
    gains, right = np.ldexp(mantissa.round(10), exponent).tolist(), nodes.right.tolist()
    keep = np.zeros(len(nodes), bool)
    frontier = [(0.0, 0)] if right[0] >= 0 else []
    for _ in range(max_leaves - 1):
        if not frontier:
            break
        _, node = heapq.heappop(frontier)
        keep[node] = True
        for child in (node + 1, right[node]):
            if right[child] >= 0:
                heapq.heappush(frontier, (-gains[child], child))
    return keep


def paying_splits(nodes: Nodes, loss: np.ndarray, cost: float) -> np.ndarray:
    """Mark the splits that minimal cost-complexity pruning keeps."""
    return _predictor.splits_that_pay(nodes.right, nodes.gains(loss), cost)


def pruning_path(nodes: Nodes, loss: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the increasing costs per split at which the tree shrinks, and its loss at each.

    A split is pruned together with those splits below it whose mean gain is higher than its own.
    They form one block. Each subtree keeps its blocks in a heap, and two subtrees are combined by
    pushing the smaller heap into the larger.
    """
    gains, right = nodes.gains(loss).tolist(), nodes.right.tolist()
    # Each block is stored as (negated mean gain, number of splits).
    heaps: dict[int, list[tuple[float, int]]] = {}
    for node in np.flatnonzero(nodes.feature >= 0)[::-1].tolist():
        few, blocks = sorted((heaps.pop(node + 1, []), heaps.pop(right[node], [])), key=len)
        for block in few:
            heapq.heappush(blocks, block)
        gain, count = gains[node], 1
        while blocks and -blocks[0][0] * count >= gain:
            minus_mean, more = heapq.heappop(blocks)
            gain, count = gain - minus_mean * more, count + more
        heapq.heappush(blocks, (-gain / count, count))
        heaps[node] = blocks
    costs, counts = np.abs([(0.0, 0), *sorted(heaps.get(0, []), reverse=True)]).T
    return costs, loss[nodes.feature < 0].sum() + np.cumsum(costs * counts)
