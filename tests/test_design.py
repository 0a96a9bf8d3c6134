"""What holds the design: the direction of imports, and the import paths that users rely on."""

import ast
import pkgutil
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import nabu_rings

PACKAGE = Path(nabu_rings.__file__).parent
ROOT = Path(__file__).parents[1]
# A module may import from its own part, and from those on earlier lines.
LAYERS = [
    {"errors", "caches"},
    {"validation", "threads", "locks"},
    {"preprocessing"},
    {"cpu", "io"},
    {"methods"},
    {"cuda", "pictures"},
    {"pipeline"},
    {"report", "tomopy", "httomo"},
    {"batch"},
    {"api"},
    {"demo", "diagnosis", "viewer"},
    {"cli"},
    {"__main__"},
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}

# The names that the manual of a release has shown, besides those that today's shows.
RELEASED = {
    "": "AutoDeringer BackendError BackendWarning Comparison Correction DataKindWarning Deringer"
    " InputError Method MunchDeringer NoRingsWarning NonFiniteWarning OptionError OutputError"
    " RavenDeringer RingsError Scan ScanResult SinoMeanDeringer TitarenkoDeringer VSNRDeringer"
    " VoDeringer WaveletsMedianDeringer compare correct_file correct_files correct_slices"
    " get_num_threads open_scan register_method remove_rings remove_rings_from_slices"
    " set_num_threads",
    ".cli.__main__": "main",
    ".cuda": "CudaAutoDeringer CudaMunchDeringer CudaRavenDeringer CudaSinoMeanDeringer"
    " CudaTitarenkoDeringer CudaVSNRDeringer CudaVoDeringer CudaWaveletsMedianDeringer"
    " can_use_cuda_deringer",
    ".methods.base": "Deringer",
    ".methods.options": "between one_of positive refuse whole",
    ".pipeline": "RingsStage use_in_nabu",
    ".pipeline.table": "METHODS",
    ".tomopy": "remove_all_stripe remove_dead_stripe remove_large_stripe"
    " remove_stripe_based_sorting remove_stripe_fw",
}


def imported_modules(path):
    """Those of the package that a file imports anywhere: late, or for type checking, too."""
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
            yield from {name if name in MODULES else module for name in names} & MODULES.keys()
        elif isinstance(node, ast.Import):
            yield from {alias.name for alias in node.names} & MODULES.keys()


IMPORTS = {name: set(imported_modules(path)) - {"nabu_rings"} for name, path in MODULES.items()}


def test_imports_run_one_way():
    def part(name):
        return name.split(".")[1]

    pairs = [(name, other) for name, others in IMPORTS.items() for other in others]
    assert len(pairs) > 300
    crossing = [(name, other) for name, other in pairs if part(name) != part(other)]
    assert [pair for pair in crossing if LEVEL[part(pair[1])] >= LEVEL[part(pair[0])]] == []


def test_no_files_import_each_other_in_a_circle():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


def test_the_names_that_the_manual_imports_exist():
    text = "".join(
        page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    )
    found = re.findall(r"^from (nabu_rings[\w.]*) import ([\w, ]+)", text, re.MULTILINE)
    assert len(found) > 10
    for module, names in found:
        for name in names.split(","):
            dotted = f"{module}.{name.split()[0]}"
            assert pkgutil.resolve_name(
                dotted if dotted in MODULES else f"{module}:{name.split()[0]}"
            )


def test_opening_a_scan_loads_no_compiler():
    script = "import sys; from nabu_rings import open_scan; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_correcting_a_scan_loads_no_slow_part_of_scipy():
    script = """
import sys, nabu_rings.api.correct, nabu_rings.methods.auto, nabu_rings.methods.slices.centre
assert not {"scipy.stats", "scipy.optimize", "scipy.signal", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("module", RELEASED)
def test_released_import_paths_keep_working(module):
    for name in RELEASED[module].split():
        assert pkgutil.resolve_name(f"nabu_rings{module}:{name}") is not None


@pytest.mark.parametrize("package", ["nabu_rings", "nabu_rings.cuda", "nabu_rings.pipeline"])
def test_every_exported_name_is_in_the_python_reference(package):
    lines = (Path(__file__).parents[1] / "docs/api.md").read_text("utf-8").splitlines()
    documented = [pkgutil.resolve_name(line[4:]) for line in lines if line.startswith("::: ")]
    module = pkgutil.resolve_name(package)
    assert [name for name in module.__all__ if getattr(module, name) not in documented] == []
