"""The smallest complete model: the first feature plus the residuals of the training rows."""

import numpy as np
from scipy import sparse

from torchml import Model
from torchml._core.distributions import Errors, Shifted
from torchml._core.saved import fetch_array
from torchml._inputs import Schema, check_aligned, check_sample_weight, check_targets
from torchml._io.state import Fitted
from torchml._torch.ends import EndRules
from torchml._torch.transforms import refuse_transforms


def first_feature(features):
    column = features[:, [0]]
    return np.nan_to_num(column.toarray() if sparse.issparse(column) else column)


class Toy(Model):
    def __init__(self, *, levels=None, anything=None):
        super().__init__()
        self.levels = levels
        self.anything = anything

    def fit(self, X, y, sample_weight=None, *, clusters=None):
        refuse_transforms("Fitting", X, y, sample_weight)
        # A model that holds out rows keeps each cluster together. This one holds out none.
        check_aligned(X, y=y, sample_weight=sample_weight, clusters=clusters)
        schema, features = Schema.learn(X)
        targets, target = check_targets(y, features.shape[0])
        weights = check_sample_weight(sample_weight, len(targets))
        rows = np.arange(len(targets)) if weights is None else np.flatnonzero(weights)
        state = {"residuals": (targets - first_feature(features))[rows], "rows": rows}
        ends = EndRules.of(targets, weights)
        return self._commit(Fitted(schema, target, state, self.levels, ends=ends))

    def _distribution(self, fitted, X):
        residuals = fitted.state["residuals"]
        centre = first_feature(fitted.schema.encode(X)) + np.zeros(residuals.shape[1])
        return Shifted(centre, Errors(residuals, np.ones((len(residuals), 1))))

    def _predict_bounds(self, fitted, X, below, above):
        found = self._distribution(fitted, X).quantiles(np.array([below, 0.5, 1 - above]))
        return np.moveaxis(found, -1, 0)

    def _export_state(self, fitted):
        return fitted.state

    def _restore_state(self, saved, schema, target):
        residuals = fetch_array(saved, "residuals", np.float64, (None, target.n_outputs))
        rows = fetch_array(saved, "rows", np.intp, (len(residuals),))
        return Fitted(schema, target, {"residuals": residuals, "rows": rows})
