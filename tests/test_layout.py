"""The layout that docs/architecture.md describes."""

import ast
import re
from pathlib import Path

import pytest

import torchml as ml

PACKAGE = Path(ml.__file__).parent
KERNELS = Path(__file__).parents[1] / "_criterion"
ESTIMATORS = ("tree", "ensemble", "linear_model", "conformal")
DEFINITIONS = re.compile(
    r"^(?:c?p?def [^(=\n]*?(\w+)\(|cdef (?:packed )?(?:struct|union|class) (\w+)"
    r"|ctypedef [\w ]*?(\w+):?$|cdef [\w\[\] *]+ ([A-Z_]+) ="
    r"|    (?:const \w+ )?([A-Z_]{4,}) [=\"])",
    re.MULTILINE,
)


def imports_of(part):
    for path in [*PACKAGE.glob(f"{part}/**/*.py"), *PACKAGE.glob(f"{part}.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def code_of(path):
    return re.sub(r'(?s)""".*?"""|#[^\n]*', "", path.read_text(encoding="utf-8"))


def names_taken(path, others):
    """Return the names that an include uses, by the file that defines them."""
    used = set(re.findall(r"(?<![.\w])\w+", code_of(path)))
    taken = {
        other.name: used & {"".join(found) for found in DEFINITIONS.findall(code_of(other))}
        for other in others
    }
    return {name: found for name, found in taken.items() if found}


def includes():
    for source in KERNELS.glob("*.pyx"):
        paths = [KERNELS / name for name in re.findall(r'include "(.*pxi)"', code_of(source))]
        for path in paths:
            yield pytest.param(path, [source, *(p for p in paths if p != path)], id=path.name)


def test_the_engine_imports_nothing_above_it():
    found = set(imports_of("_core"))
    assert "numpy" in found
    above = re.compile(r"torch\b|sklearn|torchml\.(?!_core|_criterion|_predictor)")
    assert not set(filter(above.match, found))


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_no_estimator_imports_the_private_modules_of_another(estimator):
    private = tuple(f"torchml.{other}._" for other in ESTIMATORS if other != estimator)
    found = set(imports_of(estimator))
    assert found
    assert not {name for name in found if name.startswith(private)}


@pytest.mark.parametrize(("path", "others"), list(includes()))
def test_each_include_says_which_names_it_takes(path, others):
    text = re.sub(r"\n#     ", " ", path.read_text(encoding="utf-8"))
    stated = re.findall(r"^# From (\S+): (.*)$", text, re.MULTILINE)
    assert {name: set(names.split(", ")) for name, names in stated} == names_taken(path, others)
