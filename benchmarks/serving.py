"""Time a new process from its start to its first answer, and measure its peak memory.

Each process loads a default booster and predicts three levels for one row: from an ONNX file,
with `ml.load`, or from LightGBM's own files, one for each level. A last column gives the time
for each row of a batch, once the model is loaded. Peak memory is read from Linux's /proc.
"""

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from _peers import for_boosters
from _report import command_line, duration, print_header, print_row, write_json
from _tables import hold_out, read_tables, text_columns
from lightgbm import LGBMRegressor

import torchml as ml

TABLES = ["concrete", "california", "cps1988", "protein"]
LEVELS, BATCH, REPEATS = [0.1, 0.5, 0.9], 1000, 3

# Each defines `answer` for the first so many of the `rows`, which it gets as NumPy arrays.
LOADERS = {
    "onnxruntime": """
import onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
answer = lambda n: session.run(None, {name: rows[name][:n] for name in rows})
""",
    "ml.load": f"""
import numpy, torchml
model = torchml.load("model.pt")
table = numpy.column_stack(list(rows.values()))
answer = lambda n: model.predict(table[:n], {LEVELS})
""",
    "LightGBM": f"""
import lightgbm
models = [lightgbm.Booster(model_file=f"model.{{level}}.txt") for level in {LEVELS}]
answer = lambda n: [model.predict(rows[:n]) for model in models]
""",
}
FILES = {"onnxruntime": "*.onnx", "ml.load": "*.pt", "LightGBM": "*.txt"}
PROCESS = """
import json, pathlib, pickle, time
rows = pickle.loads(pathlib.Path("{name}.rows").read_bytes())
{loader}
answer(1)
answered = time.time()
peak = int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
start = time.perf_counter()
answer({batch})
print(json.dumps([answered, peak, time.perf_counter() - start]))
"""


def datasets(folder, scale):
    rng = np.random.default_rng(0)
    made = pd.DataFrame(rng.random((5000, 8))).add_prefix("x")
    made["y"] = np.sin(6 * made["x0"]) + made["x1"] * rng.normal(size=len(made))
    for name, table in [
        ("made up", made),
        *(read_tables(folder / "tables", TABLES) if folder else ()),
    ]:
        yield name, *hold_out(table, 0, round(len(table) * scale), share=0)[:2]


def write_models(X, y, folder):
    """Fit and write the models, and beside them a batch in the form that each takes."""
    model = ml.ensemble.GradientBoostingRegressor(random_state=0).fit(X, y)
    model.save(folder / "model.pt")
    ml.export.to_onnx(model, folder / "model.onnx", LEVELS)
    coded = for_boosters(X.assign(target=y)).iloc[:, :-1]
    for level in LEVELS:
        peer = LGBMRegressor(objective="quantile", alpha=level, random_state=0, verbose=-1)
        peer.fit(coded, y).booster_.save_model(folder / f"model.{level}.txt")
    texts, rows = text_columns(X), np.arange(BATCH) % len(X)
    columns = {name: X[name].to_numpy(object if name in texts else float)[rows] for name in X}
    matrix = coded.assign(**{name: coded[name].cat.codes for name in texts}).to_numpy(float)[rows]
    for name, batch in zip(LOADERS, (columns, columns, matrix), strict=True):
        (folder / f"{name}.rows").write_bytes(pickle.dumps(batch))


def measure(name, folder):
    """Return the seconds to the first answer, the peak bytes by then, and the seconds a row."""
    source = PROCESS.format(name=name, loader=LOADERS[name], batch=BATCH)
    environment = os.environ | {"PYTHONPATH": str(Path(ml.__file__).parents[1])}
    start = time.time()
    output = subprocess.check_output([sys.executable, "-c", source], cwd=folder, env=environment)
    answered, peak, batch = json.loads(output)
    return answered - start, peak, batch / BATCH


def main():
    arguments, records = command_line(__doc__), []
    print_header("Table", "Rows", "Served by", "File", "First answer", "Peak memory", "Each row")
    for table, X, y in datasets(arguments.data, arguments.scale):
        if not arguments.only.search(table):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            write_models(X, y, folder := Path(scratch))
            for name, pattern in FILES.items():
                first, peak, each = np.min([measure(name, folder) for _ in range(REPEATS)], axis=0)
                size = sum(path.stat().st_size for path in folder.glob(pattern))
                found = {"bytes": size, "first": first, "peak": peak, "each": each}
                records.append({"table": table, "rows": len(y), "served by": name, **found})
                cells = f"{size / 1e6:.1f} MB", duration(first), f"{peak / 1e6:.0f} MB"
                print_row(table, len(y), name, *cells, duration(each))
    write_json(arguments.json, records)


if __name__ == "__main__":
    main()
