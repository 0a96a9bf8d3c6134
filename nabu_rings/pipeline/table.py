"""The methods by name: ours, registered ones and plug-ins. Importing this module is cheap."""

import pkgutil
import re
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from .. import validation
from ..errors import BackendError, OptionError, flag
from ..threads import first_use_lock
from .backends import choose_backend

if TYPE_CHECKING:
    from ..methods.base import Deringer

ENTRY_POINT_GROUP = "nabu_rings.methods"
# Options that describe the data. Every method accepts them; see `make_deringer`.
DATA_OPTIONS = ("data_kind", "angles", "air_level")


@dataclass(frozen=True)
class Method:
    """A description of a method, for `register_method` or an entry point.

    Attributes
    ----------
    cpu, cuda
        Subclasses of `Deringer`, or their names as ``"package.module:Class"``, which are imported
        on first use. Without `cuda`, the method runs on the CPU only.
    domain
        The values that the class works on: ``"attenuation"``, ``"transmission"``, or ``"any"`` if
        both suit it. Data of a known kind is converted for it, and converted back.
    defaults
        Options that replace the defaults of the class when the method is chosen by name.
    fixed
        Options that the name of the method decides. The user cannot set them.
    memory_bound
        Whether the CPU corrects data about as fast as it could be copied to a GPU and back. With
        ``backend="auto"``, host arrays and files then stay on the CPU.
    name
        Set by `register_method`.
    """

    cpu: "str | type[Deringer]"
    cuda: "str | type[Deringer] | None" = None
    domain: str = "attenuation"
    defaults: dict[str, Any] = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    memory_bound: bool = False

    def load(self, backend: str) -> "type[Deringer]":
        """Import and return the class for ``"cpu"`` or ``"cuda"``."""
        from ..methods.base import Deringer

        source = self.cuda if backend == "cuda" else self.cpu
        try:
            found = _resolve_name(source) if isinstance(source, str) else source
            if not (isinstance(found, type) and issubclass(found, Deringer)):
                raise TypeError("it is not a subclass of nabu_rings.Deringer")
        except Exception as error:
            raise _broken(self.name, source, error) from error
        return found

    def takes(self, option: str) -> bool:
        """Return whether the class has this option. With `angles`, it sorts the frames itself."""
        return option in self.load("cpu").option_defaults()


@cache
def _resolve_name(name: str) -> Any:
    with first_use_lock:
        return pkgutil.resolve_name(name)


def _built_in(name: str, path: str, **settings: Any) -> Method:
    """Describe a class of `methods`. The name of its CUDA class starts with ``Cuda``."""
    module, _, cls = path.partition(":")
    cuda = f"nabu_rings.cuda.{module if module in ('auto', 'vo', 'slices') else 'classic'}"
    return Method(f"nabu_rings.methods.{path}", f"{cuda}:Cuda{cls}", name=name, **settings)


# The classes have the peers' defaults, which can harm the sample. By name, these are used instead.
_WAVELETS = {"padding": True, "levels": 2}
_MEAN = {"filter_cutoff": (0, 3)}
_two_passes = partial(_built_in, memory_bound=True)

_BUILT_IN = [
    _built_in("auto", "auto:AutoDeringer"),
    _two_passes("munch", "munch:MunchDeringer", defaults=_WAVELETS),
    _built_in("wavelets-median", "wavelets:WaveletsMedianDeringer", defaults=_WAVELETS),
    _built_in("vo", "vo:VoDeringer", domain="any"),
    _two_passes(
        "mean-subtraction", "profiles:SinoMeanDeringer", defaults=_MEAN, fixed={"mode": "subtract"}
    ),
    _two_passes(
        "mean-division",
        "profiles:SinoMeanDeringer",
        domain="transmission",
        defaults=_MEAN,
        fixed={"mode": "divide"},
    ),
    _two_passes("titarenko", "profiles:TitarenkoDeringer", defaults={"alpha": 0.2}),
    _two_passes("raven", "raven:RavenDeringer", defaults={"period": 12, "n": 2}),
    _built_in("vsnr", "vsnr:VSNRDeringer", defaults={"padding": True, "noise_level": 1}),
]
BUILT_IN_NAMES = tuple(method.name for method in _BUILT_IN)
METHODS = {method.name: method for method in _BUILT_IN}
DEFAULT_METHOD = "auto"
# It takes reconstructed slices, so it is not among the methods that can be chosen by name.
SLICES = _built_in("slices", "slices:SliceDeringer", domain="any")
NO_RINGS = (
    f"no rings were found, so the slices are unchanged: if you see some, give {flag('centre')}"
)


def register_method(name: str, entry: "Method | type[Deringer] | str") -> None:
    """Add a method to `remove_rings`, `correct_file`, `compare` and `RingsStage`.

    To reach the command line too, declare it as an entry point of your package, in the group
    ``nabu_rings.methods``.

    Parameters
    ----------
    name
        Letters, digits, ``-`` and ``_``. A built-in method cannot be replaced.
    entry
        A `Method`. A class, or its name, is short for ``Method(cpu=entry)``.

    Examples
    --------
    >>> register_method("profile", Method(cpu="my_package.rings:Profile"))    # doctest: +SKIP
    >>> clean = remove_rings(sinos, "profile", size=31)                       # doctest: +SKIP
    """
    from ..preprocessing.attenuation import DOMAINS

    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
        validation.refuse("the name of a method", "letters, digits, - and _", name)
    if (name := name.lower()) in BUILT_IN_NAMES:
        raise OptionError(f"{name!r} is a built-in method: choose another name")
    method = entry if isinstance(entry, Method) else Method(entry)
    if not isinstance(method.cpu, str | type) or not isinstance(method.cuda, str | type | None):
        validation.refuse("a method", "a Method, a Deringer class or 'module:Class'", entry)
    domain = validation.one_of("domain", method.domain, DOMAINS)
    METHODS[name] = replace(method, name=name, domain=domain)


def method_names() -> list[str]:
    """Return the name of every method, including plug-ins that are not loaded yet."""
    return list(dict.fromkeys([*METHODS, *_entry_points()]))


def find_method(method: str | Method) -> Method:
    """Look a method up by name, and load it if it is a plug-in."""
    if isinstance(method, Method):
        return method
    if not (isinstance(method, str) and method.lower() in METHODS):
        name = validation.one_of("method", method, method_names())
        point = _entry_points()[name]
        try:
            register_method(name, point.load())
        except Exception as error:  # another package's code can raise anything
            raise _broken(name, point.value, error) from error
    return METHODS[method.lower()]


def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points  # it is slow to import

    return {point.name.lower(): point for point in entry_points(group=ENTRY_POINT_GROUP)}


def _broken(name: str, source: Any, error: Exception) -> BackendError:
    return BackendError(
        f"the method {name!r} cannot be loaded from {source} ({type(error).__name__}: {error}):"
        " install or update the package that provides it"
    )


def full_options(
    method: str | Method, options: dict[str, Any], backend: str = "cpu"
) -> dict[str, Any]:
    """Return every option of the method's class: those given, and defaults for the rest."""
    method = find_method(method)
    defaults = method.load(backend).option_defaults()
    defaults = {name: value for name, value in defaults.items() if name not in method.fixed}
    validation.known_names(f"method {method.name!r}", options, defaults)
    return defaults | method.defaults | options


def cpu_options(method: str | Method, options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` without those that only the method's CUDA class has."""
    method = find_method(method)
    on_cpu = method.load("cpu").option_defaults()
    if method.cuda is None or options.keys() <= {*on_cpu, *DATA_OPTIONS}:
        return options
    only_cuda = method.load("cuda").option_defaults().keys() - on_cpu.keys()
    return {name: value for name, value in options.items() if name not in only_cuda}


def options_for(method: Method, options: dict[str, Any], asked: str, chosen: str) -> dict[str, Any]:
    """Return the options for the chosen back end. With ``"auto"``, those of either are accepted."""
    return cpu_options(method, options) if (asked.lower(), chosen) == ("auto", "cpu") else options


def make_deringer(
    method: str | Method, shape: tuple[int, ...], options: dict[str, Any], backend: str = "cpu"
) -> "Deringer":
    """Plan a method by name, for sinograms of `shape`.

    The `DATA_OPTIONS` go to the class if it takes them. Otherwise the data is converted and sorted
    for it. `backend` is that of `backends.find_backend`.
    """
    from ..methods.prepared import prepared

    method = find_method(method)
    asked, backend = backend, choose_backend(backend, method, options)
    options = options_for(method, options, asked, backend)
    options = {k: v for k, v in options.items() if k not in DATA_OPTIONS or v is not None}
    of_data = {k: options.pop(k) for k in DATA_OPTIONS if k in options and not method.takes(k)}
    plan = partial(method.load(backend), **full_options(method, options, backend) | method.fixed)
    deringer = prepared(plan, shape, method.domain, **of_data)
    if method.name == "auto" and options.get("defects_from") is not None:
        from .model.raw_chunks import with_flat_field

        return with_flat_field(deringer, options)
    return deringer
