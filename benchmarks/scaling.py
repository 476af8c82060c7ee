"""How a fit's time and memory grow with the rows, and how soon Ctrl-C stops it. Needs Linux.

Usage: python benchmarks/scaling.py [--only PATTERN] [--scale 0.01] [--json FILE]
"""

import ctypes
import os
import re
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd
from _report import command_line, duration, print_header, print_row, write_json
from _synthetic import friedman, scaled
from _timing import best_time

from torchml.ensemble import RandomForestRegressor
from torchml.linear_model import RidgeCV
from torchml.tree import DecisionTreeRegressor

ROWS = [10_000, 100_000, 1_000_000, 10_000_000]
GROWTH = [(n_rows, 8) for n_rows in ROWS] + [(1_000_000, None)]
ID_FITS = {
    "RidgeCV": (RidgeCV(fit_intercept=True), (8000, 80_000, 800_000)),
    "forest, leaves of 5": (RandomForestRegressor(min_samples_leaf=5), (10_000, 100_000)),
    "forest, defaults": (RandomForestRegressor(), (10_000, 100_000)),
}
# The model, its rows, and the seconds into the fit at which to interrupt it.
LONG_FITS = {
    "tree": (DecisionTreeRegressor(min_samples_leaf=1), 10_000_000, (0.3, 2.0, 8.0)),
    "forest": (RandomForestRegressor(n_estimators=1000), 1_000_000, (0.3, 3.0)),
}


def resident_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+) kB", status)[0]) * 1024


def fit_once(n_rows: int, depth: int | None) -> tuple[float, float]:
    """Return a fit's seconds, and its peak of extra resident memory over X's size."""
    X, y = friedman(n_rows)
    model = DecisionTreeRegressor(max_depth=depth, min_samples_leaf=1, n_jobs=1)
    model.fit(X[:50], y[:50])  # loads the code, which is no part of a fit's memory
    ctypes.CDLL(None).malloc_trim(0)  # or the fit would reuse freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")  # forgets this process's earlier peak
    before = resident_bytes("VmRSS")
    seconds = best_time(lambda: model.fit(X, y), 0)
    memory = (resident_bytes("VmHWM") - before) / X.nbytes
    if seconds < 1:
        seconds = min(seconds, best_time(lambda: model.fit(X, y), 0.5))
    return seconds, memory


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def growth(only: re.Pattern[str], scale: float) -> list[dict[str, Any]]:
    print_header("Tree", "Fit", "Over a tenth of the rows", "Peak extra memory over X's size")
    records, times = [], {}
    for n_rows, depth in GROWTH:
        name = f"growth {scaled(n_rows, scale):,} x 10, depth {depth or 'full'}"
        if only.search(name):
            seconds, memory = in_fresh_process(fit_once, scaled(n_rows, scale), depth)
            times[n_rows, depth] = seconds
            tenth = times.get((n_rows // 10, depth))
            step = f"{seconds / tenth:.1f}" if tenth else ""
            print_row(name, duration(seconds), step, f"{memory:.2f}")
            records.append({"name": name, "seconds": seconds, "memory": memory})
    return records


def with_ids(only: re.Pattern[str], scale: float) -> list[dict[str, Any]]:
    """Fit five numbers and a text column that has one category for every four rows."""
    print_header("With IDs", "Fit", "Over a tenth of the rows")
    records = []
    for kind, (model, sizes) in ID_FITS.items():
        before = None
        for n_rows in (scaled(size, scale) for size in sizes):
            if only.search(name := f"{kind}, {n_rows:,} rows and {n_rows // 4:,} IDs"):
                (X, y), rng = friedman(n_rows, 5), np.random.default_rng(1)
                ids = rng.integers(n_rows // 4, size=n_rows)
                X, y = pd.DataFrame(X).add_prefix("x").assign(id=ids.astype(str)), y + ids % 7
                seconds = best_time(lambda m=model, X=X, y=y: m.fit(X, y))
                print_row(name, duration(seconds), f"{seconds / before:.1f}" if before else "")
                records.append({"name": name, "seconds": (before := seconds)})
    return records


def seconds_to_stop(fit: Callable[[], object], delay: float) -> float | None:
    """Return the seconds from Ctrl-C to the end of `fit`, or None if it ended first."""
    timer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT))
    # Counting from when the signal is due includes any wait for the GIL, as a user's would.
    due = perf_counter() + delay
    try:
        timer.start()
        fit()
        timer.cancel()
        timer.join()
    except KeyboardInterrupt:
        return perf_counter() - due
    return None


def interrupts(only: re.Pattern[str], scale: float) -> list[dict[str, Any]]:
    print_header("Fit", "Ctrl-C after", "Returns within")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    records = []
    for kind, (model, n_rows, delays) in LONG_FITS.items():
        name = f"interrupt {kind} {scaled(n_rows, scale):,} x 10"
        if only.search(name):
            data = friedman(scaled(n_rows, scale))
            for delay in delays:
                wait = seconds_to_stop(lambda m=model, d=data: m.fit(*d), delay * scale)
                shown = "finished first" if wait is None else duration(wait)
                print_row(name, duration(delay * scale), shown)
                records.append({"name": name, "after": delay * scale, "seconds": wait})
    return records


def main() -> None:
    arguments = command_line(__doc__, tables=False)
    choice = arguments.only, arguments.scale
    write_json(arguments.json, growth(*choice) + with_ids(*choice) + interrupts(*choice))


if __name__ == "__main__":
    main()
