"""Running nabu's real pipeline, and seeing the sinograms that it would back-project.

Its CPU back-projection needs OpenCL, so `Recorder` stands in for that one step.
"""

import numpy as np

from nabu_rings.demo.simulation import DARK_LEVEL, PHOTONS

from ..files import scans

PAGANIN = {"method": "paganin", "delta_beta": 100}


def as_counts(attenuation, angles):
    """A simulation of the demo's as raw frames, with flats that have no noise."""
    flat = np.full((1, *attenuation.shape[1:]), PHOTONS + DARK_LEVEL, np.float32)
    counts = DARK_LEVEL + PHOTONS * np.exp(-attenuation)
    return scans.Raw(counts, flat, flat - PHOTONS, angles)


def write_scan(folder, raw, sequence=None):
    """An NXtomo made by the library that ESRF makes them with."""
    import pint
    from nxtomo import NXtomo

    units = pint.get_application_registry()
    frames, keys, angles = sequence or scans.in_sequence(raw)
    scan = NXtomo()
    scan.energy = 20 * units.keV
    scan.sample.rotation_angle = angles * units.degree
    scan.sample.x_pixel_size = scan.sample.y_pixel_size = 6.5 * units.micrometer
    detector = scan.instrument.detector
    detector.data, detector.image_key_control = frames, keys
    detector.x_pixel_size = detector.y_pixel_size = 6.5 * units.micrometer
    detector.distance, detector.field_of_view = 0.1 * units.meter, "Full"
    scan.save(str(folder / "scan.nx"), "entry0000")
    return folder / "scan.nx"


def settings(scan, output, method, options="", **sections):
    output.mkdir(exist_ok=True)
    chosen = {
        "dataset": {"location": scan},
        "preproc": {"sino_rings_correction": method, "sino_rings_options": options},
        "reconstruction": {"rotation_axis_position": ""},
        "output": {"location": output, "file_prefix": "volume", "overwrite_results": 1},
        "pipeline": {"verbosity": 1},
    }
    return {
        name: {key: str(value) for key, value in (chosen.get(name, {}) | more).items()}
        for name, more in (dict.fromkeys(chosen, {}) | sections).items()  # noqa: RUF024
    }


def recorder(sinograms):
    class Recorder:
        def __init__(self, *arguments, **options):
            pass

        def fbp(self, sino, output=None):
            sinograms.append(sino.get() if hasattr(sino, "get") else sino.copy())

    return Recorder


def sinograms_of(config, monkeypatch, backend="numpy", **extra_options):
    """And the last pipeline that nabu built."""
    from nabu.pipeline.fullfield import chunked, processconfig, reconstruction

    pipeline_class = chunked.ChunkedPipeline
    if backend == "cuda":
        from nabu.pipeline.fullfield.chunked_cuda import CudaChunkedPipeline as pipeline_class
    else:
        monkeypatch.setattr(reconstruction, "_collect_cuda_gpus", lambda safe: {})
    sinograms = []
    monkeypatch.setattr(pipeline_class, "FBPClass", recorder(sinograms))
    reconstructor = reconstruction.FullFieldReconstructor(
        processconfig.ProcessConfig(conf_dict=config),
        {"level": "error"},
        backend,
        {"cleanup_memory": False, "disable_multiprocessing": True} | extra_options,
    )
    reconstructor.reconstruct()
    return np.stack(sinograms), reconstructor.get_last_pipeline()
