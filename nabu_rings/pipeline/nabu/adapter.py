"""`use_in_nabu`: nabu's own pipeline, with our deringers. Importing this does not import nabu."""

import configparser
import logging
import sys
from contextlib import AbstractContextManager, ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from ...errors import BackendError, InputError, one_line
from .. import table
from ..stage import RingsStage
from . import config as nabu_config

log = logging.getLogger("nabu_rings")

# nabu has no interface for plug-ins, so each of its releases is tried before it is listed here.
SUPPORTED_RELEASES = ("2026.1",)


def use_in_nabu(defects_from: Any = None) -> AbstractContextManager[Any]:
    """Make every nabu pipeline that this process builds from now on use our deringers.

    That covers its CPU and CUDA pipelines and the workers that it starts, and makes each of
    our methods, such as ``auto``, a value of ``sino_rings_correction``. ``auto`` fits the whole
    scan first, and corrects the frames as they are read, before phase retrieval.

    Parameters
    ----------
    defects_from
        A `DetectorModel` or its file. It is applied in the same way, and nothing is fitted.

    Returns
    -------
    context manager
        Ignore it to keep the change, or use it in a ``with`` statement to undo it at the end.

    Raises
    ------
    BackendError
        If nabu is absent, or of a release that is not supported.

    Examples
    --------
    >>> use_in_nabu()                                                       # doctest: +SKIP
    >>> FullFieldReconstructor(ProcessConfig("nabu.conf")).reconstruct()    # doctest: +SKIP
    """
    require_nabu()
    from .hooks import install

    return install(defects_from)


def require_nabu() -> None:
    advice = f"install it with `pip install 'nabu=={SUPPORTED_RELEASES[-1]}.*'`"
    try:
        version = str(getattr(import_module("nabu"), "__version__", "of an unknown version"))
    except ImportError:
        raise BackendError(f"nabu is not installed: {advice}") from None
    if ".".join(version.split(".")[:2]) not in SUPPORTED_RELEASES:
        raise BackendError(
            f"nabu {version} is not supported, only {' and '.join(SUPPORTED_RELEASES)}: {advice}."
            " Any nabu can reconstruct what `nabu-rings correct` writes"
        )


def run_nabu(
    config: str, method: str | None, options: dict[str, Any], nabu_arguments: list[str]
) -> None:
    """Run nabu's own command on the file `config`.

    `method` replaces the file's method and options, and `options` add to those that remain.
    """
    require_nabu()
    from nabu.app import reconstruct
    from nabu.pipeline.fullfield.processconfig import ProcessConfig

    from .hooks import replaced

    settings = _read_config(config)
    _choose_correction(settings.setdefault("preproc", {}), method, options)
    configure = ProcessConfig.__init__

    def configure_or_refuse(*arguments: Any, **keywords: Any) -> None:
        try:
            configure(*arguments, **keywords)
        except (ValueError, KeyError, AssertionError, OSError) as error:
            raise InputError(f"nabu refuses {config}: {one_line(error)}") from error

    with ExitStack() as changes:
        changes.enter_context(use_in_nabu())
        changes.enter_context(replaced(ProcessConfig, "__init__", configure_or_refuse))
        changes.enter_context(replaced(reconstruct, "parse_nabu_config_file", lambda _: settings))
        changes.enter_context(replaced(sys, "argv", ["nabu", *nabu_arguments, "--", config]))
        reconstruct.main()


def _read_config(config: str) -> dict[str, dict[str, Any]]:
    from nabu.pipeline.config import parse_nabu_config_file

    if not Path(config).is_file():
        raise InputError(f"{config} is not a file: `nabu-config` writes a nabu configuration")
    try:
        settings = dict(parse_nabu_config_file(config))
    except (OSError, UnicodeError, configparser.Error) as error:
        reason = one_line(error)[:200]
        raise InputError(f"nabu cannot read {config} as a configuration: {reason}") from None
    if "dataset" not in settings:
        raise InputError(f"{config} is not a nabu configuration: it has no [dataset] section")
    return settings


def _choose_correction(
    preproc: dict[str, Any], method: str | None, options: dict[str, Any]
) -> None:
    """Put the choice in nabu's settings, which its output records, and check it now."""
    if method is not None:
        preproc["sino_rings_correction"], preproc["sino_rings_options"] = method, ""
        options = table.find_method(method).defaults | options
    name = preproc.get("sino_rings_correction", "")
    if options:
        parts = (
            preproc.get("sino_rings_options", "").strip("; "),
            nabu_config.write_options(options),
        )
        preproc["sino_rings_options"] = "; ".join(filter(None, parts))
    if RingsStage.from_nabu(name, preproc.get("sino_rings_options")).method is None:
        log.warning(
            "the configuration removes no rings: give --method auto, or set sino_rings_correction"
        )
