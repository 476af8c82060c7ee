"""The command line and the output that the speed benchmarks share."""

import argparse
import json
import re
from pathlib import Path
from typing import Any


def command_line(description: str | None, *, tables: bool = True) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    if tables:
        parser.add_argument("data", nargs="?", type=Path, help="a folder that holds tables/")
    parser.add_argument(
        "--only",
        type=lambda pattern: re.compile(pattern, re.IGNORECASE),
        default="",
        help="run only the rows whose names match this regular expression",
    )
    parser.add_argument("--scale", type=float, default=1.0, help="the share of rows to use")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    return parser.parse_args()


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e6:.1f} µs"


def write_json(path: Path | None, records: list[dict[str, Any]]) -> None:
    if path:
        path.write_text(json.dumps(records, indent=1), encoding="utf-8")
