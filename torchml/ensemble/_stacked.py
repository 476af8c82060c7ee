"""What the two boosted estimators share. They differ only in their `Plan`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

from tqdm.auto import tqdm

from torchml._core.boosting.plans import Plan
from torchml._core.boosting.stack import Stacks
from torchml._core.fitting.stack import fit_stacks
from torchml._core.predictor import Predictor
from torchml._inputs import Schema, Target, check_levels, draw_seed, is_dask
from torchml._io.state import Fitted
from torchml._tree_model.base import TreeModel
from torchml._tree_model.parameters import read_constraints
from torchml._tree_model.training import Training

# With Dask data, each of the boosted models that make up the centre gets its own sample.
SAMPLE_ROWS, MOST_SAMPLES = 500_000, 4


class StackedState(NamedTuple):
    predictor: Predictor[Stacks]


class StackedModel(TreeModel):
    quantile: float | Sequence[float]
    monotonic_cst: Any
    time: str | int | None
    random_state: Any
    verbose: int

    def _plan(self, n_rows: int, /) -> Plan:
        """Check the parameters that are specific to this estimator, and return its plan."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, clusters: Any = None) -> Self:
        levels = tuple(check_levels(self.quantile, "quantile")[0])
        arguments = X, y, sample_weight, clusters, self.time, self._count_threads()
        seed = draw_seed(self.random_state)
        if is_dask(X):
            data, _ = Training.read_dask(*arguments, seed, lambda _: SAMPLE_ROWS, MOST_SAMPLES)
        else:
            data = Training.read(*arguments)
        table = replace(data.table, **read_constraints(self.monotonic_cst, data.schema))
        plan = self._plan(data.samples.size if data.samples else len(table.weighted))
        # The bar has no end, since no one knows beforehand when boosting will stop.
        with tqdm(unit="tree", disable=not self.verbose) as progress:
            predictor, outlook = fit_stacks(table, plan, seed, progress.update, data.samples)
        return self._commit(data.fitted(StackedState(predictor), levels, outlook))

    def _export_state(self, fitted: Fitted) -> dict[str, Any]:
        return fitted.state.predictor.export()

    def _restore_state(self, saved: dict[str, Any], schema: Schema, target: Target) -> Fitted:
        predictor = Predictor.restore(saved, Stacks, schema.category_counts, target.n_outputs)
        return Fitted(schema, target, StackedState(predictor))
