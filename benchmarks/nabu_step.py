"""The ring step of nabu's own pipeline, with its classes and with ours.

python -m benchmarks.nabu_step [--rows 4] [--backend numpy] [--paganin]
"""

import tempfile
import time
import warnings
from contextlib import nullcontext
from pathlib import Path

import click
import numpy as np
import pytest

import nabu_rings
from nabu_rings import remove_rings
from nabu_rings.demo.simulation import simulate
from nabu_rings.pipeline import use_in_nabu
from tests.files.scans import Raw
from tests.pipelines import nabu_runs
from tests.synthetic import distance

from .printing import print_table
from .speed.stacks import PHOTONS, SHAPE, striped_stack

CHOICES = {
    "munch": "sigma=1.0; levels=10; padding=True",
    "wavelets-median": "levels=5",
    "mean-subtraction": "filter_cutoff=(0, 30)",
    "vo": "la_size=51; sm_size=21",
}
NARROW_VO = {"sm_size": 5, "la_size": 21}


def time_step(config, backend, repeats):
    """Seconds in the step (the best of `repeats` on the same input), and the sinograms."""
    from nabu.pipeline.fullfield.chunked import ChunkedPipeline

    step, times = ChunkedPipeline._destripe_sinos, []

    def wait():
        if backend == "cuda":
            import cupy

            cupy.cuda.runtime.deviceSynchronize()

    def timed(pipeline):
        given = pipeline.radios.copy()
        for _ in range(repeats):
            pipeline.radios[...] = given
            wait()
            start = time.perf_counter()
            step(pipeline)
            wait()
            times.append(time.perf_counter() - start)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ChunkedPipeline, "_destripe_sinos", timed)
        sinograms, _ = nabu_runs.sinograms_of(config, patch, backend)
    return min(times), sinograms


def paganin_gains(folder, seeds=(0, 1, 2)):
    """Yield the dB by which each choice lowers the error of nabu's slices, with its filter on."""
    from skimage.transform import iradon

    def sinograms(values, method=""):
        place = Path(tempfile.mkdtemp(dir=folder))
        scan = nabu_runs.write_scan(place, nabu_runs.as_counts(values, simulation.angles))
        config = nabu_runs.settings(scan, place, method, phase=nabu_runs.PAGANIN)
        with pytest.MonkeyPatch.context() as patch, use_in_nabu():
            return nabu_runs.sinograms_of(config, patch)[0]

    def error(sinos):
        centred = np.roll(sinos - truth, sinos.shape[2] // 2 - round(simulation.axis), axis=2)
        return np.mean([iradon(sino.T, simulation.angles) ** 2 for sino in centred[2::4]])

    for seed in seeds:
        simulation = simulate((360, 24, 320), seed=seed)
        truth, striped = sinograms(simulation.perfect), sinograms(simulation.striped)
        known = {"angles": simulation.angles, "data_kind": "attenuation"}
        results = {"auto, before": sinograms(simulation.striped, "auto")}
        for method, options in {"auto": {}, "munch": {}, "vo": NARROW_VO}.items():
            results[f"{method}, after"] = remove_rings(striped, method, **known, **options)
        given = error(striped)
        gains = {name: 10 * np.log10(given / error(sinos)) for name, sinos in results.items()}
        yield {"seed": seed} | {name: float(gain) for name, gain in gains.items()}


@click.command(help="Time nabu's ring step both ways, in ms a sinogram of 1800 x 2560.")
@click.option("--rows", default=4, show_default=True)
@click.option("--backend", type=click.Choice(["numpy", "cuda"]), default="numpy", help="nabu's.")
@click.option("--paganin", is_flag=True, help="Score the slices with Paganin's filter instead.")
def main(rows, backend, paganin):
    warnings.filterwarnings("ignore", "Level value")
    if paganin:
        with tempfile.TemporaryDirectory() as folder:
            print_table("dB gained, with Paganin's filter", list(paganin_gains(folder)), ".1f")
        return
    nabu_rings.set_num_threads(1)
    counts = PHOTONS * np.exp(-striped_stack(rows, *SHAPE)).swapaxes(0, 1)
    flat = np.full_like(counts[:1], PHOTONS)
    raw = Raw(counts, flat, 0 * flat, np.linspace(0, 180, SHAPE[0], endpoint=False))
    table = []
    with tempfile.TemporaryDirectory() as folder:
        scan = nabu_runs.write_scan(Path(folder), raw)
        for method, options in CHOICES.items():
            config = nabu_runs.settings(scan, Path(folder, "volume"), method, options)
            runs = []
            for classes in (nullcontext, use_in_nabu):
                is_slow = classes is nullcontext and backend == "numpy" and method == "vo"
                with classes():
                    runs.append(time_step(config, backend, 1 if is_slow else 3))
            (theirs, expected), (ours, result) = runs
            row = {"method": method, "nabu ms": 1e3 * theirs / rows, "ours ms": 1e3 * ours / rows}
            table.append(row | {"ratio": theirs / ours, "distance": distance(result, expected)})
    print_table(f"nabu's ring step, {backend}", table)


if __name__ == "__main__":
    main()
