"""Limit the influence of one outlier, or one heavily weighted row, on choices for all rows."""

import numpy as np

# A deviation is *wild*, an outlier, if its size is over 3 times the 95th percentile of the sizes.
WILD_FACTOR, USUAL_SHARE = 3, 0.95
# Fences bound the quantiles from level 0.01 to 0.99, and exclude up to 10 outliers on each side.
FENCED_TAIL, MOST_WILD = 0.01, 10


def clip_wild(deviations: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Clip wild deviations, at a threshold that is computed from `rows`."""
    most = _wild_size(deviations[rows])
    return deviations.clip(-most, most)


def clip_far(deviations: np.ndarray) -> np.ndarray:
    """Clip at ten times the threshold of `clip_wild`, so that a real shift survives."""
    most = 10 * _wild_size(deviations)
    return deviations.clip(-most, most)


def damp_wild(deviations: np.ndarray) -> np.ndarray:
    """Shrink deviations beyond twice the wild threshold. The larger ones end up nearer zero."""
    most = 2 * _wild_size(deviations)
    is_wild, damped = np.abs(deviations) > most, deviations.copy()
    damped[is_wild] = most / deviations[is_wild] * most
    return damped


def count_wild(y: np.ndarray) -> int:
    """Count the targets that are far further from the median than nearly all the others."""
    deviations = y / 2 - np.median(y / 2)
    return int(np.count_nonzero(np.abs(deviations) > _wild_size(deviations)))


def _wild_size(deviations: np.ndarray) -> float:
    sizes = np.abs(deviations[deviations != 0])
    rank = int(USUAL_SHARE * (len(sizes) - 1))
    return WILD_FACTOR * float(np.partition(sizes, rank)[rank]) if len(sizes) else 0.0


def fences_of(y: np.ndarray) -> np.ndarray:
    """Return values twice as far from the median as all but the few most extreme targets."""
    few, last = min(MOST_WILD, int(FENCED_TAIL * len(y))), len(y) - 1
    ranks = [few, last // 2, last - few]
    low, median, high = np.partition(y, ranks)[ranks]
    with np.errstate(over="ignore"):
        return np.clip([low + (low - median), high + (high - median)], y.min(), y.max())


def typical_size(deviations: np.ndarray) -> float:
    """Return the mean size of deviations, wild ones pulled in; 1 if all are zero."""
    return float((np.abs(clip_wild(deviations)) / len(deviations)).sum()) or 1.0


def spread_of(y: np.ndarray) -> float:
    """Return half the typical distance of targets from their median. Halves cannot overflow."""
    return typical_size(y / 2 - np.median(y / 2))


def tempered(weights: np.ndarray) -> np.ndarray:
    """Return shares of the weight, of which none is much over 1 / √n (Ionides, 2008).

    Trees are fitted to the weights as given. But a choice that is made for all rows, such as a
    leaf size or an interval's width, would be made for one alone if that held most of the weight.
    """
    weights = np.minimum(weights, weight_limit(weights))
    return weights / weights.sum()


def shares_of(weights: np.ndarray, clusters: np.ndarray | None) -> np.ndarray:
    """Return each row's share of the tempered weight. A cluster counts once, whatever its size."""
    if clusters is not None:
        weights = weights / np.bincount(clusters, weights > 0).clip(1).take(clusters)
        totals = np.bincount(clusters, weights)
        limit = weight_limit(totals[totals > 0])
        weights = weights / np.maximum(totals / limit, 1).take(clusters)
        return weights / weights.sum()
    return tempered(weights)


def weight_limit(weights: np.ndarray) -> float:
    """Return the cap on weights that leaves each capped row with a share of 1 / √n."""
    rising, root = np.sort(weights), np.sqrt(len(weights))
    totals_if_cut = rising.cumsum() + rising * np.arange(len(rising))[::-1]
    n_kept = np.count_nonzero(rising * root <= totals_if_cut * (1 + 1e-9))
    if n_kept == len(rising):
        return np.inf
    return float(rising[:n_kept].sum() / (root - (len(rising) - n_kept)))
