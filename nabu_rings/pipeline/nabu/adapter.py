"""`use_in_nabu`: nabu's own pipeline, with our deringers. Importing this does not import nabu."""

import configparser
import logging
import sys
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ...errors import BackendError, InputError, one_line
from .. import table
from ..stage import RingsStage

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

    settings = _read_config(config)
    _choose_correction(settings.setdefault("preproc", {}), method, options)
    configure = ProcessConfig.__init__

    def configure_or_refuse(*arguments: Any, **keywords: Any) -> None:
        try:
            configure(*arguments, **keywords)
        except (ValueError, KeyError, AssertionError, OSError) as error:
            raise InputError(f"nabu refuses {config}: {one_line(error)}") from error

    with (
        use_in_nabu(),
        patch.object(ProcessConfig, "__init__", configure_or_refuse),
        patch.object(reconstruct, "parse_nabu_config_file", lambda _: settings),
        patch.object(sys, "argv", ["nabu", *nabu_arguments, "--", config]),
    ):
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


def _choose_correction(preproc: dict[str, Any], method: str | None, options: Any) -> None:
    """Put the choice in nabu's settings, which its output records, and check it now."""
    name, text = (preproc.get(f"sino_rings_{key}", "") for key in ("correction", "options"))
    if method is not None:
        name, text, options = method, "", table.find_method(method).defaults | options
    pairs = [text.strip("; "), *(f"{key}={value!r}" for key, value in options.items())]
    text = "; ".join(filter(None, pairs))
    preproc.update(sino_rings_correction=name, sino_rings_options=text)
    if RingsStage.from_nabu(name, text).method is None:
        advice = "give --method auto, or set sino_rings_correction"
        logging.getLogger("nabu_rings").warning("the configuration removes no rings: %s", advice)
