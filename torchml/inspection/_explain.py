"""Shapley values of a prediction, for the user's own columns."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from torchml._core.shapley import Game, hybrid_blocks
from torchml._inputs import check_integer, draw_seed
from torchml.inspection._hybrids import Hybrids, innermost
from torchml.inspection._questions import by_output, fit_of, read_question
from torchml.model import Model

# By default, values are exact for up to EXACT_COLUMNS columns. With more columns, they are
# estimated from about DEFAULT_ORDERS permutations, divided among the background rows.
EXACT_COLUMNS, DEFAULT_ORDERS = 8, 400
MOST_EXACT_COLUMNS = 20  # With more, the column subsets for one row would not fit in memory.


@dataclass(frozen=True, eq=False)
class Explanation:
    """The result of `explain`.

    With several outputs, `values`, `base_values` and `predictions` have an extra last axis with one
    entry per output.

    Attributes
    ----------
    values : ndarray of shape (rows, columns)
        Each column's contribution to each row's prediction.
    base_values : ndarray of shape (rows,)
        The mean prediction for the background, which is the same for every row.
    predictions : ndarray of shape (rows,)
        The explained predictions. Each is the base value plus the sum of the row's contributions.
    data : ndarray of shape (rows, columns)
        The values of the explained rows. The dtype is float if all are numbers, and object if not.
    feature_names : list of str
        The columns, in the order that `fit` saw them.
    title : str
        A description of the explained quantity, such as "0.9 quantile".
    is_exact : bool
        True if the values are exact, and False if they were estimated from random permutations.
    """

    values: np.ndarray
    base_values: np.ndarray
    predictions: np.ndarray
    data: np.ndarray
    feature_names: list[str]
    title: str
    is_exact: bool

    def to_shap(self) -> Any:
        """Return a `shap.Explanation`, which shap's plots take. Only this method needs shap."""
        try:
            shap = import_module("shap")
        except ImportError as error:
            raise ImportError("to_shap needs shap. Run: pip install shap") from error
        return shap.Explanation(
            self.values, self.base_values, self.data, feature_names=self.feature_names
        )


def explain(
    model: Model,
    X: Any,
    background: Any,
    quantile: float | None = None,
    *,
    coverage: float | None = None,
    n_permutations: int | None = None,
    random_state: Any = 0,
) -> Explanation:
    """Compute how much each column contributes to each row's prediction.

    The contributions are interventional Shapley values: a column that is left out takes its value
    from a background row. Whether they are exact or sampled, a row's contributions add up to its
    prediction minus the mean prediction for the background rows.

    Parameters
    ----------
    model : Model
        Any fitted model.
    X : array, tensor, sparse matrix or data frame of shape (rows, columns)
        The rows to explain, as `predict` takes them.
    background : array, tensor, sparse matrix or data frame
        The rows to compare with, such as a hundred training rows. More rows take more time.
    quantile : float, optional
        Explain the prediction at this quantile level, instead of what `predict(X)` returns.
    coverage : float, optional
        Explain the width of `predict_interval` at this coverage instead.
    n_permutations : int, optional
        The number of random permutations of the columns to try for each background row. By default,
        values are exact for up to 8 columns, and are otherwise estimated from about 400
        permutations in total. Exact values are also computed whenever they need no more predictions
        than the permutations would.
    random_state : int, RandomState or Generator, default=0
        Seeds the permutations.

    Returns
    -------
    Explanation
        The contributions and related values. Its arrays are NumPy arrays, whatever type `X` has.
    """
    fitted, question = fit_of(model), read_question(model, quantile, coverage)
    seed, hybrids = draw_seed(random_state), Hybrids.of(model, X=X, background=background)
    (n_rows, n_background), n_columns = hybrids.sizes, fitted.schema.n_columns
    if n_permutations is None:
        n_orders, is_exact = -(-DEFAULT_ORDERS // n_background), n_columns <= EXACT_COLUMNS
    else:
        n_orders, is_exact = check_integer(n_permutations, "n_permutations", 1), False
    is_exact |= n_columns <= MOST_EXACT_COLUMNS and 2**n_columns <= 2 * n_columns * n_orders

    def predict(rows: np.ndarray, others: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return by_output(question.ask(hybrids.mix(rows, others, mask)), fitted)

    everyone = np.arange(n_rows + n_background)
    blocks = (everyone[block] for block in hybrid_blocks(len(everyone), n_columns))
    predicted = np.concatenate(
        [predict(rows, rows, np.ones((len(rows), n_columns), bool)) for rows in blocks]
    )
    game = Game(predict, hybrids.differs, predicted, n_rows, n_columns)
    values = game.exact_values() if is_exact else game.sampled_values(n_orders, seed)
    if not getattr(innermost(model), "_same_bits_in_any_batch", False):
        # This model's rounding depends on a row's position in the batch. Contributions as small as
        # that rounding error are not caused by any column, so they are set to zero.
        sizes = np.maximum(np.abs(predicted[:n_rows]), np.abs(predicted[n_rows:]).max(axis=0))
        values[np.abs(values) <= 4 * np.spacing(sizes)[:, None]] = 0
    # Averaging the differences from one prediction keeps precision if targets have a large offset.
    base = predicted[-1] + ((predicted[n_rows:] - predicted[-1]) / n_background).sum(axis=0)
    arrays = values, np.tile(base, (n_rows, 1)), predicted[:n_rows]
    values, base, predicted = (array[..., 0] if fitted.target.flat else array for array in arrays)
    return Explanation(
        values, base, predicted, hybrids.cells, hybrids.names, question.title, is_exact
    )
