"""Turn the arguments of `fit` into the training rows that the engine takes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torchml._core.forecast.outlook import Outlook
from torchml._core.samples import Samples
from torchml._core.trees.presort import tame_weights
from torchml._core.trees.training import TrainingRows
from torchml._dask.samples import count_weighted, deal
from torchml._dask.survey import read_partitions
from torchml._inputs import Schema, Target, check_aligned, check_sample_weight, check_targets
from torchml._inputs.groups import read_groups
from torchml._inputs.timeline import read_timeline
from torchml._io.state import Fitted
from torchml._torch.ends import EndRules
from torchml._torch.transforms import refuse_transforms


class Training(NamedTuple):
    """Checked training data."""

    schema: Schema
    target: Target
    table: TrainingRows
    total_weight: float  # in the user's units
    # If Dask data is too large for the client, `table` is only a sample of it.
    positions: np.ndarray | None = None  # of the table's rows in the whole data
    samples: Samples | None = None  # further samples, which stay on the workers

    @classmethod
    def read(
        cls, X: Any, y: Any, sample_weight: Any, clusters: Any, time: Any, n_threads: int
    ) -> "Training":
        refuse_transforms("Fitting", X, y, sample_weight)
        check_aligned(X, y=y, sample_weight=sample_weight, clusters=clusters)
        schema, features = Schema.learn(X)
        targets, target = check_targets(y, features.shape[0])
        weights = check_sample_weight(sample_weight, len(targets))
        with np.errstate(over="ignore"):
            total = float(len(targets) if weights is None else weights.sum())
        table = TrainingRows(
            features,
            schema.category_counts,
            np.zeros(schema.n_features, np.int8),
            targets,
            tame_weights(weights),
            None if clusters is None else read_groups(clusters, len(targets), "clusters")[1],
            n_threads=n_threads,
            timeline=read_timeline(time, schema, features, weights),
        )
        return cls(schema, target, table, total)

    @classmethod
    def read_dask(
        cls,
        X: Any,
        y: Any,
        sample_weight: Any,
        clusters: Any,
        time: Any,
        n_threads: int,
        seed: int,
        sample_size: Callable[[int], int],
        most_samples: int,
    ) -> tuple["Training", int]:
        """Read Dask data, and also return the number of rows with nonzero weight.

        `sample_size` maps that number to the size of each sample.
        """
        if clusters is not None:
            raise TypeError("clusters cannot be used with a Dask X. Fit on rows in memory.")
        schema, partitions = read_partitions(X, y, sample_weight)
        n_rows = sum(counts := count_weighted(partitions, sample_weight is not None))
        size = sample_size(n_rows)
        own, target, samples = deal(schema, partitions, counts, size, most_samples, seed)
        data = cls.read(own.X, own.y, own.weights, None, None, n_threads)
        timeline = read_timeline(time, schema, own.X, own.weights)
        table = replace(data.table, category_counts=schema.category_counts, timeline=timeline)
        positions = None if len(own.y) == partitions.spans[-1].stop else own.positions
        return cls(schema, target, table, data.total_weight, positions, samples), n_rows

    def fitted(
        self, state: Any, levels: tuple[float, ...] | None, outlook: Outlook | None
    ) -> Fitted:
        ends = EndRules.of(self.table.y, self.table.weights)
        return Fitted(self.schema, self.target, state, levels, ends, outlook=outlook)
