"""Choosing among candidates by their losses on held-out rows."""

from typing import Protocol

import numpy as np

FAR_LEVEL = 0.03


class Judges(Protocol):
    """Held-out rows, with their weights and the clusters in which errors are correlated."""

    @property
    def shares(self) -> np.ndarray: ...

    @property
    def clusters(self) -> np.ndarray | None: ...


@np.errstate(all="ignore")
def simplest_within_noise(losses: np.ndarray, held_out: Judges, n_errors: float = 1) -> int:
    """Return the first candidate whose loss is within `n_errors` standard errors of the least.

    `losses` is (candidates, rows), with the simplest candidate first. The standard error is that of
    the paired differences, so a row that is hard for every candidate adds nothing to it.
    """
    shares = held_out.shares
    excess = losses - losses[np.nan_to_num(losses @ shares, nan=np.inf).argmin()]
    excess /= np.abs(excess).max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
    means = excess @ shares
    deviations = (excess - means[:, None]) * shares
    if held_out.clusters is not None:
        deviations = np.array([np.bincount(held_out.clusters, row) for row in deviations])
    errors = np.sqrt(np.square(deviations).sum(axis=1))
    return int(np.argmax(means <= n_errors * errors))


def errors_at(level: float) -> int:
    """Return how many standard errors to allow. At extreme levels they are underestimated."""
    return 1 if FAR_LEVEL < level < 1 - FAR_LEVEL else 2
