"""Choosing among candidates by their losses on held-out rows."""

import numpy as np

from torchml._core.validation.trials import HeldOut


@np.errstate(all="ignore")
def simplest_within_noise(losses: np.ndarray, held_out: HeldOut) -> int:
    """Return the first candidate whose loss is within a standard error of the least.

    `losses` is (candidates, rows), the simplest candidate first. The error is that of the
    difference, row by row, so a row that is hard for every candidate adds nothing to it.
    """
    shares = held_out.shares
    excess = losses - losses[np.nan_to_num(losses @ shares, nan=np.inf).argmin()]
    excess /= np.abs(excess).max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
    means = excess @ shares
    deviations = (excess - means[:, None]) * shares
    if held_out.clusters is not None:
        deviations = np.array([np.bincount(held_out.clusters, row) for row in deviations])
    return int(np.argmax(means <= np.sqrt(np.square(deviations).sum(axis=1))))
