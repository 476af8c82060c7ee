import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
FENCE = re.compile(r"^[ >]*(?:```|~~~)(.*)$", re.MULTILINE)
WITHOUT_CODE = {"architecture.md", "benchmarks.md", "limits.md", "reference.md", "split-search.md"}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
plt.switch_backend("agg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_blocks_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    fences = FENCE.findall(text)
    assert set(fences[::2]) <= {"python", "sh", "text"}, "a block does not say what it holds"
    assert len(blocks) == fences.count("python"), "a block is fenced unusually"
    assert bool(blocks) == (page.name not in WITHOUT_CODE)
    for block in blocks:
        # Blank lines in front make a traceback point at the page's own line.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, page, "exec"), namespace)
    plt.close("all")
