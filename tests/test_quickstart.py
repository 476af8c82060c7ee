import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

SCRIPT = str(Path(__file__).parents[1] / "examples" / "quickstart.py")
matplotlib.use("agg")


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [SCRIPT, *arguments])
        runpy.run_path(SCRIPT, run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def orders(rng):
    table = pd.DataFrame({"city": rng.choice(["Malmö", "Rome"], 120), "km": rng.random(120) * 99})
    table["sent"] = pd.date_range("2024-01-01", periods=120)
    table["hours"] = table["km"] / 9 + 20 * (table["city"] == "Rome") + rng.random(120)
    return table.round({"km": 2, "hours": 2})


def test_it_runs_without_the_optional_packages(tmp_path):
    code = (
        "import runpy, sys\n"
        "class Absent:\n"
        "    def find_spec(self, name, *_):\n"
        "        if name in ('pandas', 'polars', 'pyarrow', 'matplotlib', 'dask'):\n"
        "            raise ModuleNotFoundError(name)\n"
        "sys.meta_path.insert(0, Absent())\n"
        f"runpy.run_path({SCRIPT!r}, run_name='__main__')"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    loss, baseline = map(float, re.search(r"loss: (\S+) .*: (\S+)\)", output).groups())
    assert loss < 0.9 * baseline
    assert 70 < float(re.search(r"intervals: (\S+)%", output)[1]) < 92
    assert re.search(r"\|--- (bmi|s5) <=", output)
    assert not list(tmp_path.iterdir())


def test_files_saved_in_other_ways_give_the_same_result(run, orders):
    orders.to_csv("clean.csv", index=False)
    expected = run("clean.csv", "hours")
    assert "city is" in expected
    untidy = orders.iloc[:, ::-1].assign(city=orders["city"] + np.tile(["", " "], 60), blank=None)
    untidy.to_csv("untidy.csv", index=False, sep=";", encoding="utf-8-sig", lineterminator="\r\n")
    assert run("untidy.csv", "hours") == expected
    orders.rename(columns={"hours": " Hours"}).to_csv(
        "other.csv", index=False, date_format="%d %b %Y"
    )
    assert run("other.csv", "HOURS") == expected


def test_a_target_that_could_be_either_of_two_columns_is_refused(run, orders):
    orders.assign(Hours=1).to_csv("two.csv", index=False)
    with pytest.raises(SystemExit, match="more than one column 'HOURS'"):
        run("two.csv", "HOURS")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sep": ";", "decimal": ","}, "'hours' must hold a plain number"),
        ({"date_format": "%d/%m/%Y"}, "column 'sent'.*ISO 8601"),
        ({"encoding": "cp1252"}, "UTF-8"),
        ({"header": False}, "no column 'hours'"),
    ],
)
def test_other_files_get_a_message_naming_the_cause(run, orders, options, message):
    orders.to_csv("orders.csv", index=False, **options)
    with pytest.raises(SystemExit, match=message):
        run("orders.csv", "hours")


def test_a_row_of_totals_is_refused(run, orders):
    pd.concat([orders, orders[["km", "hours"]].sum().to_frame().T]).to_csv("sum.csv", index=False)
    with pytest.raises(SystemExit, match="total"):
        run("sum.csv", "hours")


def test_a_plot_is_written_only_to_a_new_file(run, orders):
    orders.to_csv("orders.csv", index=False)
    before = Path("orders.csv").read_bytes()
    run("orders.csv", "hours", "--plot", "intervals.png")
    assert Path("intervals.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(SystemExit):
        run("orders.csv", "hours", "--plot", "orders.csv")
    assert Path("orders.csv").read_bytes() == before
