"""Methods for an httomo pipeline file, under ``module_path: nabu_rings.httomo``.

httomo knows only the methods that `httomo_backends` lists, so importing this module adds ours.
``nabu-rings httomo`` does that before httomo starts.
"""

from functools import partial
from typing import Any

import numpy as np
from httomo import yaml_checker
from httomo.runner.pipeline import Pipeline
from httomo_backends.methods_database.query import MethodsDatabaseQuery

from .errors import OptionError
from .io.opening import open_scan
from .pipeline import arrays
from .pipeline.model.corrected import CorrectedDataset

PATTERNS = {"auto": "all", "remove_rings": "sinogram"}
_PROPERTIES = {"implementation": "cpu", "memory_gpu": None} | dict.fromkeys(
    ("output_dims_change", "save_result_default", "padding"), False
)


def auto(data: np.ndarray, **options: Any) -> np.ndarray:
    """Do the flat-field and remove the rings, with the options of `auto`. It gives transmission.

    It must come first. The loader then reads corrected frames, so nothing is left to do here.
    """
    return data


def remove_rings(data: np.ndarray, angles: np.ndarray, method: str, **options: Any) -> np.ndarray:
    """Apply a classic method to blocks of sinograms, as `nabu_rings.remove_rings` does."""
    if method.lower() == "auto":
        raise OptionError("auto needs the whole scan: put `method: auto` right after the loader")
    options = {"data_kind": "auto", "angles": np.rad2deg(angles)} | options
    return arrays.remove_rings(data, method, "projections", "cpu", **options)


def _corrected_source(loader: Any, make: Any, options: dict[str, Any], **settings: Any) -> Any:
    """Make the loader's source of blocks, and let it read corrected frames."""
    source = make(**settings)
    corrected: CorrectedDataset | Exception | None = None
    if loader.comm.rank == 0:
        try:
            references = {name: _references(loader, name) for name in ("flats", "darks")}
            scan = open_scan(loader.in_file, dataset=loader.data_path, **references)
            angles = np.rad2deg(source.aux_data.get_angles())
            corrected = CorrectedDataset(scan, source._data_indices, angles, options)
        except Exception as error:  # the other processes must not wait for ever
            corrected = error
    if isinstance(corrected := loader.comm.bcast(corrected), Exception):
        raise corrected
    source._data = corrected
    # With these, a flat-field step of httomo's changes nothing.
    source.aux_data.set_flats(np.ones((1, *source.global_shape[1:]), np.float32))
    source.aux_data.set_darks(np.zeros((1, *source.global_shape[1:]), np.float32))
    return source


def _references(loader: Any, name: str) -> str | None:
    """Return the loader's `flats` or `darks` as `open_scan` takes them."""
    config = getattr(loader, name)
    if config is None or getattr(config, "ignore", False):
        return "none"
    if (str(config.file), config.data_path) == (str(loader.in_file), loader.data_path):
        return None
    return str(config.file) if config.image_key_path else f"{config.file}::{config.data_path}"


def _look_up(query: Any, name: str) -> Any:
    if query.module_path != __name__:
        return _their_look_up(query, name)
    return PATTERNS[query.method_name] if name == "pattern" else _PROPERTIES[name]


def _make_pipeline(pipeline: Any, loader: Any, methods: list[Any]) -> None:
    _their_pipeline(pipeline, loader, methods)
    if "make_data_source" in vars(loader):  # httomo is adding steps of its own
        return
    for place, step in enumerate(methods):
        if step.method is auto and place > 0:
            raise OptionError("auto takes raw frames: put it right after the loader")
        if step.method is auto:
            make = loader.make_data_source
            loader.make_data_source = partial(_corrected_source, loader, make, step.config_params)


def _templates(steps: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return each step's template of defaults. Ours need none."""
    theirs = iter(_their_templates([step for step in steps if step["module_path"] != __name__]))
    return [{"parameters": {}} if s["module_path"] == __name__ else next(theirs) for s in steps]


_their_look_up, _their_pipeline = MethodsDatabaseQuery._get_method_info, Pipeline.__init__
_their_templates = yaml_checker._get_template_yaml_conf
MethodsDatabaseQuery._get_method_info, Pipeline.__init__ = _look_up, _make_pipeline
yaml_checker._get_template_yaml_conf = _templates
