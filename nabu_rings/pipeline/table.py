"""The table of methods by name, and the choice of back end. Importing it is cheap."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ..methods import options as checks

if TYPE_CHECKING:
    from ..methods.base import Deringer


@dataclass(frozen=True)
class Method:
    """A row of the table.

    Attributes
    ----------
    module, class_name
        The class in ``nabu_rings.methods``. Its CUDA twin has the same module name in
        ``nabu_rings.cuda``, and ``Cuda`` before its name.
    gentle
        Defaults that replace the class's own (nabu's), which can harm the sample.
    fixed
        Options that the method's name has already decided.
    """

    module: str
    class_name: str
    gentle: dict[str, Any] = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)


_GENTLE_WAVELETS = {"padding": True, "levels": 2}
_GENTLE_MEAN = {"filter_cutoff": (0, 3)}

METHODS = {
    "auto": Method("auto", "AutoDeringer"),
    "munch": Method("munch", "MunchDeringer", _GENTLE_WAVELETS),
    "wavelets-median": Method("wavelets_median", "WaveletsMedianDeringer", _GENTLE_WAVELETS),
    "vo": Method("vo", "VoDeringer"),
    "mean-subtraction": Method("mean", "SinoMeanDeringer", _GENTLE_MEAN, {"mode": "subtract"}),
    "mean-division": Method("mean", "SinoMeanDeringer", _GENTLE_MEAN, {"mode": "divide"}),
}
DEFAULT_METHOD = "auto"
BACKENDS = ("auto", "cpu", "cuda")


def method_name(method: str) -> str:
    """`method` as the table spells it."""
    return checks.one_of("method", method, METHODS)


def choose_backend(backend: str) -> str:
    """``"cpu"`` or ``"cuda"``. Asking for CUDA where it cannot run is an error."""
    backend = checks.one_of("backend", backend, BACKENDS)
    if backend == "cpu":
        return backend
    from ..cuda import runtime

    if backend == "cuda":
        runtime.require_cuda()
    return "cuda" if runtime.can_use_cuda_deringer() else "cpu"


def deringer_class(method: str, backend: str) -> "type[Deringer]":
    entry = METHODS[method_name(method)]
    package, prefix = ("cuda", "Cuda") if choose_backend(backend) == "cuda" else ("methods", "")
    module = import_module(f"nabu_rings.{package}.{entry.module}")
    return getattr(module, prefix + entry.class_name)


def full_options(
    method: str, options: dict[str, Any], backend: str = "cpu", gentle: bool = True
) -> dict[str, Any]:
    """Every option that the method takes by name: those given, and defaults for the rest."""
    entry = METHODS[method_name(method)]
    defaults = deringer_class(method, backend).option_defaults()
    defaults = {name: value for name, value in defaults.items() if name not in entry.fixed}
    checks.known_names(f"method {method!r}", options, defaults)
    return defaults | (entry.gentle if gentle else {}) | options


def make_deringer(
    method: str,
    sinos_shape: tuple[int, ...],
    options: dict[str, Any],
    backend: str = "cpu",
    gentle: bool = True,
) -> "Deringer":
    """Plan a method by name. With ``gentle=False`` the defaults are nabu's."""
    chosen = full_options(method, options, backend, gentle) | METHODS[method_name(method)].fixed
    return deringer_class(method, backend)(sinos_shape, **chosen)
