"""What holds the design: the direction of imports, and the import paths that users rely on."""

import ast
import pkgutil
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import nabu_rings

PACKAGE = Path(nabu_rings.__file__).parent
# A module may import from its own part, and from those on earlier lines.
LAYERS = [
    {"errors", "caches"},
    {"validation", "threads", "locks"},
    {"preprocessing"},
    {"cpu", "io"},
    {"methods"},
    {"cuda"},
    {"pipeline"},
    {"report", "tomopy"},
    {"batch"},
    {"api"},
    {"demo", "diagnosis"},
    {"cli"},
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}

RELEASED = {
    "": "AutoDeringer BackendError InputError MunchDeringer NonFiniteWarning OptionError RingsError"
    " Scan SinoMeanDeringer VoDeringer WaveletsMedianDeringer correct_file get_num_threads"
    " open_scan remove_rings set_num_threads",
    ".cuda": "CudaAutoDeringer CudaMunchDeringer CudaSinoMeanDeringer CudaVoDeringer"
    " CudaWaveletsMedianDeringer can_use_cuda_deringer",
    ".methods.base": "Deringer",
    ".methods.options": "between is_number known_names one_of positive refuse whole",
    ".pipeline": "RingsStage use_in_nabu",
    ".pipeline.files": "Correction correct_file",
    ".pipeline.stage": "RingsStage",
    ".pipeline.table": "METHODS",
    ".tomopy": "remove_all_stripe remove_dead_stripe remove_large_stripe"
    " remove_stripe_based_sorting remove_stripe_fw",
}


def imported_parts(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("nabu_rings."))


def test_imports_run_one_way():
    wrong = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for part in set(imported_parts(path)) - {own, "__version__"}:
            if LEVEL.get(part, len(LAYERS)) >= LEVEL[own]:
                wrong.append(f"{path.relative_to(PACKAGE)} imports {part}")
    assert wrong == []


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
