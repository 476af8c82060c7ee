"""Time `ml.inspection.explain` beside shap's permutation explainer, at equal error.

Both get the same model, rows and background. The error is the root mean square distance from the
exact Shapley values, over that of the values themselves. For each budget of `explain`, shap's is
raised until its error is as small, and its time is interpolated to just that error.
"""

from functools import partial

import numpy as np
import shap
from _report import command_line, duration, print_header, print_row, write_json
from _tables import as_integers, hold_out, read_tables
from _timing import best_time

import torchml as ml

MODELS = {
    "tree": lambda: ml.tree.DecisionTreeRegressor(),
    "booster": lambda: ml.ensemble.GradientBoostingRegressor(random_state=0),
    "forest": lambda: ml.ensemble.RandomForestRegressor(random_state=0),
}
TABLES = ["california", "wine_red"]
LEVEL, N_ROWS, N_BACKGROUND = 0.9, 10, 100
BUDGETS = (1, 4)  # orders for each background row; 4 is the default for this background
MOST_SHAP_ORDERS = 256  # If that is not enough, the time shown for shap is too short.


def friedman(n_rows=4000):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, 12))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]
    return X, y + 5 * X[:, 4] + (0.5 + 2 * X[:, 5]) * rng.normal(size=n_rows)


def datasets(folder):
    """Text becomes numbers, since shap's explainer takes nothing else."""
    yield "friedman", *friedman()
    for name, table in read_tables(folder / "tables", TABLES) if folder else ():
        X, y, _, _ = hold_out(as_integers(table), seed=0)
        yield name, X.to_numpy(float), y


def ours(model, X, background, n_orders):
    return ml.inspection.explain(model, X, background, LEVEL, n_permutations=n_orders).values


def theirs(model, X, background, n_orders):
    masker = shap.maskers.Independent(background, max_samples=len(background))
    explainer = shap.PermutationExplainer(partial(model.predict, quantiles=LEVEL), masker, seed=0)
    return explainer(X, max_evals=n_orders * (2 * X.shape[1] + 1), silent=True).values


def measure(method, case, exact, n_orders):
    """Return the error and the seconds. The first call also lets shap compile its loops."""
    error = np.linalg.norm(method(*case, n_orders) - exact) / np.linalg.norm(exact)
    return max(error, 1e-15), best_time(partial(method, *case, n_orders), budget=0.2)


def compare(model, X, background):
    case = model, X, background
    exact = ours(*case, 2 ** X.shape[1])
    found = [measure(ours, case, exact, n_orders) for n_orders in BUDGETS]
    ladder, n_orders = [measure(theirs, case, exact, 1)], 2
    while ladder[-1][0] > min(error for error, _ in found) and n_orders <= MOST_SHAP_ORDERS:
        ladder.append(measure(theirs, case, exact, n_orders))
        n_orders *= 2
    errors, seconds = np.log(ladder).T
    for budget, (error, own) in zip(BUDGETS, found, strict=True):
        peer = np.exp(np.interp(-np.log(error), -np.minimum.accumulate(errors), seconds))
        yield {"orders": budget, "error": error, "torchml": own, "shap": float(peer)}


def main():
    arguments, records = command_line(__doc__), []
    n_rows = max(round(N_ROWS * arguments.scale), 1)
    print_header("Table", "Model", "Orders", "Error", "torchml", "shap", "Speed-up")
    for table, X, y in datasets(arguments.data):
        for name, make in MODELS.items():
            if not arguments.only.search(f"{table} {name}"):
                continue
            model = make().fit(X[n_rows:], y[n_rows:])
            for found in compare(model, X[:n_rows], X[-N_BACKGROUND:]):
                records.append({"table": table, "model": name, **found})
                own, peer = found["torchml"], found["shap"]
                cells = found["orders"], f"{found['error']:.2%}", duration(own), duration(peer)
                print_row(table, name, *cells, f"{peer / own:.1f}")
    write_json(arguments.json, records)


if __name__ == "__main__":
    main()
