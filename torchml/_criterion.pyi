from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

FEATURE: np.dtype[np.void]
TASK: np.dtype[np.void]

class Grower:
    def __init__(self, sample: Any, rules: Any, size: int, poll: Callable[[], None]) -> None: ...
    def grow(self, tasks: ndarray, finish: bool) -> dict[str, ndarray]: ...

def running_losses(
    y: ArrayLike, weights: ArrayLike, level: float, from_right: bool = False
) -> tuple[ndarray, ndarray]: ...
def scale_for(largest: float) -> float: ...
def pack_keys(
    X: Any, features: ndarray, rows: ndarray, ranks: ndarray, keys: ndarray
) -> list[bool]: ...
def sort_by_counting(
    X: Any, feature: int, rows: ndarray, ranks: ndarray, entries: ndarray
) -> tuple[int, bool] | None: ...
def unpack_keys(
    X: Any, feature: int, rows_by_rank: ndarray, keys: ndarray, lost_bits: bool, entries: ndarray
) -> tuple[int, bool]: ...
def select_lists(lists: ndarray, routes: ndarray, has_ties: ndarray, selected: ndarray) -> None: ...
def select_stored(
    stored: ndarray, tags: ndarray | None, routes: ndarray
) -> tuple[ndarray, ndarray]: ...
def draw_rows(
    rows: ndarray, residuals: ndarray, limit: float, share: float, seed: int
) -> tuple[ndarray, ndarray, ndarray]: ...
def leaf_steps(
    leaves: ndarray, residuals: ndarray, weights: ndarray, limit: float, prior: float, n_nodes: int
) -> ndarray: ...
def take_steps(
    leaves: ndarray,
    steps: ndarray,
    residuals: ndarray,
    judges: ndarray,
    shares: ndarray,
    limit: float,
) -> ndarray: ...
