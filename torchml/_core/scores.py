"""R² and D²: the share of a constant prediction's loss that a model removes."""

import numpy as np

from torchml._core.losses import row_losses


def explained_share(
    y: np.ndarray,
    predicted: np.ndarray,
    levels: tuple[float, ...] | None,
    weights: np.ndarray | None = None,
) -> float:
    """Return D² at `levels`, or R² if there are none, averaged over outputs and tasks.

    `y` is (..., rows, outputs), `weights` is (..., rows), and `predicted` has the shape of `y`
    with, for D², a last axis of levels.
    """
    if weights is not None:
        weights = np.broadcast_to((weights / weights.max())[..., None], y.shape)
    if max(np.abs(y).max(), np.abs(predicted).max()) > 1e280:  # differences would overflow
        y, predicted = y * 2.0**-64, predicted * 2.0**-64
    if levels is None:
        loss, baseline = _squared_losses(y, predicted, weights)
    else:
        loss, baseline = _pinball_losses(y, predicted, np.array(levels), weights)
    return share_removed(loss, baseline)


def share_removed(loss: np.ndarray, baseline: np.ndarray) -> float:
    # As in scikit-learn, a constant y scores 1 if it is met exactly and 0 otherwise.
    with np.errstate(over="ignore"):
        lost = np.divide(loss, baseline, out=(loss != 0).astype(float), where=baseline != 0)
        return float(1 - lost.mean())


def _squared_losses(
    y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    # Measured from one of its values, a constant y has a spread of exactly zero.
    heaviest = (
        y[..., :1, :]
        if weights is None
        else np.take_along_axis(y, weights.argmax(-2, keepdims=True), -2)
    )
    spread = y - heaviest
    spread -= np.average(spread, -2, weights, keepdims=True)
    # In units of the largest deviation, the squares neither overflow nor vanish.
    unit = np.abs(spread).max(-2, keepdims=True)
    unit[unit == 0] = 1
    with np.errstate(over="ignore"):
        squares = np.minimum(((y - predicted) / unit) ** 2, np.finfo(float).max)
        loss = np.average(squares, -2, weights)
    return loss, np.average((spread / unit) ** 2, -2, weights)


def _pinball_losses(
    y: np.ndarray, predicted: np.ndarray, levels: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    def loss(quantiles: np.ndarray) -> np.ndarray:
        return np.average(row_losses(y, quantiles, levels), -2, weights)

    best_constants = np.quantile(y, levels, axis=-2, method="inverted_cdf", weights=weights)
    return loss(predicted), loss(np.moveaxis(best_constants, 0, -1)[..., None, :, :])
