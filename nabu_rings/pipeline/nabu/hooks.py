"""The places where nabu 2026.1 is changed. Import this only after `require_nabu`."""

from contextlib import ExitStack
from functools import partial, partialmethod
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
from nabu.io.reader import NXTomoReader
from nabu.pipeline import params
from nabu.pipeline.fullfield import reconstruction
from nabu.pipeline.fullfield.chunked import ChunkedPipeline, logger
from nabu.pipeline.fullfield.reconstruction import FullFieldReconstructor
from nabu.pipeline.utils import use_options

from ...errors import OptionError
from ...io.opening import open_scan
from ...io.scan import Scan
from .. import table
from ..flatfield.normalization import choose_normalization
from ..model.corrected import CorrectedDataset
from ..stage import RingsStage
from . import config as nabu_config

PIECE_BYTES = 2**28  # corrected at a time, beside nabu's chunk

_nabu_reconstruct = FullFieldReconstructor.reconstruct
_nabu_init_flatfield = ChunkedPipeline._init_flatfield


def install(defects_from: Any = None) -> ExitStack:
    """Change nabu, and return a stack whose closing undoes the change."""
    names = {name: name for name in table.method_names()} | params.rings_methods
    changes = ExitStack()
    for owner, name, value in [
        # The CUDA pipeline inherits these, and is not imported: nabu forks before it starts CUDA.
        (ChunkedPipeline, "_init_sino_rings_correction", _init_deringer),
        (ChunkedPipeline, "_init_flatfield", _init_flatfield),
        (FullFieldReconstructor, "reconstruct", partialmethod(_fit_and_reconstruct, defects_from)),
        (reconstruction, "NannyPipeline", NannyPipeline),
    ]:
        changes.enter_context(patch.object(owner, name, value))
    changes.enter_context(patch.dict(params.rings_methods, names))
    return changes


class NannyPipeline(reconstruction.NannyPipeline):
    """The pipeline of each nabu worker. It changes nabu again, for a worker that is not forked."""

    def process_task(self, task: Any) -> Any:
        with install():
            return super().process_task(task)


def _fit_and_reconstruct(reconstructor: Any, defects_from: Any) -> None:
    """Fit `auto` to the whole scan first. nabu hands its configuration to every worker."""
    config = reconstructor.process_config
    chosen = config.processing_options.get("sino_rings_correction", {})
    is_auto = chosen.get("method") == "auto"
    options = nabu_config.read_options("auto", chosen["user_options"]) if is_auto else {}
    options |= {} if defects_from is None else {"defects_from": defects_from}
    config.corrected_frames = None
    if is_auto or options:
        scan = _scan_of(config)
        if isinstance(scan, Scan):
            numbers = sorted(config.dataset_info.projections)  # without the excluded ones
            degrees = np.rad2deg(config.rotation_angles())
            config.corrected_frames = CorrectedDataset(scan, numbers, degrees, options)
        elif "defects_from" in options:
            raise OptionError(f"defects_from cannot be used, because {scan}")
        else:
            logger.warning(f"auto sees one chunk at a time, after phase retrieval, because {scan}")
    _nabu_reconstruct(reconstructor)


def _scan_of(config: Any) -> Scan | str:
    """Open nabu's scan with its flats, or return why our flat-field cannot replace nabu's."""
    dataset, preproc = config.dataset_info, config.nabu_config["preproc"]
    if dataset.kind != "nx":
        return "the scan is not an NXtomo: `nabu-rings correct` can write one"
    if config.resume_from_step:
        return "nabu resumes from a saved step"
    if preproc["flatfield"] == "pca":
        return "flatfield is pca: set it to 1, and auto follows a moving beam by itself"
    for name in filter(preproc.get, ("double_flatfield", "flat_distortion_correction_enabled")):
        return f"{name} is on: turn it off"
    read = partial(open_scan, dataset.dataset_hdf5_url.file_path(), dataset=dataset.hdf5_entry)
    if not preproc["flatfield"]:
        scan = read(flats="none", darks="none")
        is_ready = choose_normalization(scan)[0].data_kind == "transmission"
        return scan if is_ready else "flatfield is off, and the scan does not hold transmission"
    has_own = config.nabu_config["dataset"]["darks_flats_dir"]
    if not has_own and preproc["target_dark_mean"] is None and (scan := read()).flats:
        return scan
    flats, darks = (
        [frames[time][None] for time in sorted(frames)] for frames in (dataset.flats, dataset.darks)
    )
    return read(flats=flats, darks=darks)


def _init_flatfield(pipeline: Any) -> None:
    """Let the reader give corrected frames, which need no flat-field."""
    _nabu_init_flatfield(pipeline)
    corrected = getattr(pipeline.process_config, "corrected_frames", None)
    if corrected and isinstance(reader := pipeline.chunk_reader, NXTomoReader):
        reader.load_data = partial(_read, corrected, reader)
        if pipeline.flatfield is not None:
            pipeline.flatfield = SimpleNamespace(normalize_radios=lambda radios: radios)


def _read(corrected: CorrectedDataset, reader: Any, output: np.ndarray) -> None:
    numbers, (_, rows, columns) = reader.get_frames_indices(), reader.sub_region
    step = max(1, PIECE_BYTES // output[0].nbytes)
    for start in range(0, len(numbers), step):
        frames = corrected[numbers[start : start + step], rows, columns]
        target = output[start : start + len(frames)]
        if reader.processing_func is None:
            target[...] = frames
        else:  # binning, which thus comes after the correction
            reader.processing_func(frames, target, **reader._processing_func_kwargs)


@use_options("sino_rings_correction", "sino_deringer")
def _init_deringer(pipeline: Any) -> None:
    chosen = pipeline.processing_options["sino_rings_correction"]
    method, text = chosen["method"], chosen["user_options"]
    if method == "auto" and getattr(pipeline.process_config, "corrected_frames", None):
        pipeline.sino_deringer = None
        return
    given, accepted = nabu_config.read_options(method, text), table.full_options(method, {})
    known = _from_scan(pipeline)
    options = {name: known[name] for name in known.keys() & accepted.keys() - given.keys()}
    backend = "cuda" if pipeline.backend == "cuda" else "cpu"
    stage = RingsStage.from_nabu(method, text, "projections", backend, **options)
    pipeline.sino_deringer = stage.plan(pipeline.radios_cropped_shape)
    logger.info(f"Rings are removed by nabu_rings: {type(pipeline.sino_deringer).__name__}")


def _from_scan(pipeline: Any) -> dict[str, Any]:
    config = pipeline.process_config
    known = {}
    # nabu's list of steps cannot tell: it has no logarithm when nabu resumes from sinograms.
    if config.nabu_config["preproc"]["take_logarithm"]:
        known["data_kind"] = "attenuation"
    degrees: Any = np.rad2deg(config.rotation_angles(subsampling=True))
    if len(degrees) == pipeline.radios_cropped_shape[0]:
        known["angles"] = degrees
    return known
