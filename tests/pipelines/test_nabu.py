import configparser
import copy
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

from nabu_rings import (
    AutoDeringer,
    BackendError,
    OptionError,
    VSNRDeringer,
    fit_detector,
    open_corrected,
    open_scan,
    remove_rings,
)
from nabu_rings.cli import main
from nabu_rings.demo.simulation import simulate
from nabu_rings.pipeline import use_in_nabu

from ..files import scans
from ..synthetic import distance
from .nabu_runs import PAGANIN, as_counts, recorder, settings, sinograms_of, write_scan

pytest.importorskip("nxtomo")
chunked = pytest.importorskip("nabu.pipeline.fullfield.chunked")
reconstruction = pytest.importorskip("nabu.pipeline.fullfield.reconstruction")

pytestmark = pytest.mark.filterwarnings("ignore:Level value")

RAW = scans.raw_scan(n_angles=120, n_z=6, n_x=128)
CHOICES = [
    ("munch", "levels=3", 1e-5),
    ("munch", "sigma=2.0; levels=10; padding=False; wname='db5'", 1e-5),
    ("wavelets-median", "", 1e-5),
    ("wavelets", "sigma=1.0 ; levels=10 ; padding=True", 1e-5),
    ("mean-subtraction", "filter_cutoff=(0, 30)", 1e-5),
    ("mean_subtraction", "", 1e-5),
    ("mean-division", "", 1e-5),
    ("vo", "", 5e-4),
    ("vo", "snr=2.0; la_size=31; sm_size=5", 5e-4),
]


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    """In float32 with a little noise: equal counts in a column could be sorted either way."""
    raw = copy.copy(RAW)
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, raw.projections.shape)
    raw.projections, raw.flats, raw.darks = (
        frames.astype(np.float32) for frames in (raw.projections + noise, raw.flats, raw.darks)
    )
    return write_scan(tmp_path_factory.mktemp("nabu"), raw)


@pytest.fixture
def run(scan, tmp_path, monkeypatch):
    def run(method, options="", backend="numpy", sections=(), **extra_options):
        config = settings(scan, tmp_path, method, options, **dict(sections))
        return sinograms_of(config, monkeypatch, backend, **extra_options)

    return run


def package_of(pipeline):
    return type(pipeline.sino_deringer).__module__.partition(".")[0]


@pytest.mark.parametrize(("method", "options", "tolerance"), CHOICES)
def test_nabu_gets_the_sinograms_that_its_own_classes_give(run, method, options, tolerance):
    if method == "vo":
        pytest.importorskip("algotom")
    with use_in_nabu():
        ours, pipeline = run(method, options, chunk_size=4)
    assert package_of(pipeline) == "nabu_rings"
    theirs, pipeline = run(method, options)
    assert package_of(pipeline) == "nabu"
    assert distance(ours, theirs) < tolerance
    assert distance(ours, RAW.attenuation.swapaxes(0, 1)) > 1e-2


@pytest.fixture(scope="module")
def model(scan):
    return fit_detector(scan)


@pytest.fixture(scope="module")
def corrected(scan, model):
    """The sinograms of `open_corrected`."""
    return -np.log(open_corrected(scan, model)[...]).swapaxes(0, 1)


@pytest.mark.parametrize(
    ("sections", "extra_options", "part"),
    [
        ({}, {"chunk_size": 4}, np.s_[:]),
        ({"reconstruction": {"start_z": 3, "end_z": 3}}, {}, np.s_[3:4]),
        ({}, {"force_grouped_mode": True}, np.s_[:]),
        ({"dataset": {"projections_subsampling": "2:1"}}, {}, np.s_[:, 1::2]),
    ],
    ids=["chunks", "one slice", "two stages", "subsampled"],
)
def test_auto_gives_the_same_however_nabu_cuts_the_scan(
    run, corrected, sections, extra_options, part
):
    with use_in_nabu():
        ours, _ = run("auto", sections=sections, **extra_options)
    assert distance(ours, corrected[part]) < 1e-5
    assert distance(ours, RAW.attenuation.swapaxes(0, 1)[part]) > 1e-2


def test_flats_in_the_middle_and_return_frames_do_not_shift_the_projections(tmp_path, monkeypatch):
    parts = [RAW.darks, RAW.flats, RAW.projections[:60], RAW.flats]
    parts += [RAW.projections[60:], RAW.projections[60::-60]]
    keys = np.repeat([2, 1, 0, 1, 0, -1], list(map(len, parts)))
    angles = np.zeros(len(keys))
    angles[keys == 0], angles[keys == -1] = RAW.angles, (90, 0)
    scan = write_scan(tmp_path, None, (np.concatenate(parts), keys, angles))
    with use_in_nabu():
        ours, _ = sinograms_of(settings(scan, tmp_path / "out", "auto"), monkeypatch)
    assert distance(ours, -np.log(open_corrected(scan)[...]).swapaxes(0, 1)) < 1e-5


def test_nabu_bins_the_corrected_frames(run, corrected):
    with use_in_nabu():
        ours, _ = run("auto", sections={"dataset": {"binning": 2, "binning_z": 2}})
    binned = np.exp(-corrected).reshape(3, 2, 120, 64, 2).mean(axis=(1, 4))
    assert distance(ours, -np.log(binned)) < 1e-5


def test_frames_that_nabu_excludes_take_no_part_in_the_fit(run, scan):
    with use_in_nabu():
        ours, _ = run(
            "auto", sections={"dataset": {"exclude_projections": "angular_range=[30, 60]"}}
        )
    kept = open_scan(scan).select((RAW.angles < 30) | (RAW.angles > 60))
    assert distance(ours, -np.log(open_corrected(kept)[...]).swapaxes(0, 1)) < 1e-4


@pytest.mark.parametrize("as_file", [False, True])
def test_a_model_is_applied_with_no_fit(run, model, corrected, tmp_path, monkeypatch, as_file):
    monkeypatch.setattr(AutoDeringer, "fit", None)
    model.save(tmp_path / "model.h5")
    with use_in_nabu(None if as_file else model):
        ours, _ = (
            run("auto", f"defects_from={str(tmp_path / 'model.h5')!r}") if as_file else run("")
        )
    assert distance(ours, corrected) < 1e-5


def test_a_dark_level_that_the_user_sets_in_nabu_is_used(run, scan, corrected):
    with use_in_nabu():
        ours, pipeline = run("auto", sections={"preproc": {"target_dark_mean": 1000}})
    (flat,), (dark,) = pipeline.dataset_info.flats.values(), pipeline.dataset_info.darks.values()
    expected = -np.log(open_corrected(scan, flats=flat[None], darks=dark[None])[...]).swapaxes(0, 1)
    assert dark.mean() == pytest.approx(1000)
    assert distance(ours, expected) < 1e-4 < 1e-2 < distance(ours, corrected)


@pytest.mark.parametrize("preproc", [{"double_flatfield": 1}, {"flatfield": 0}], ids=str)
def test_a_flat_field_that_ours_cannot_replace_stays(run, model, preproc):
    sections = {
        "preproc": preproc | {"log_max_clip": 1e6},
        "dataset": {"projections_subsampling": 2},
    }
    plain, _ = run("", sections=sections)
    with use_in_nabu():
        ours, _ = run("auto", sections=sections)
    expected = remove_rings(plain, "auto", angles=RAW.angles[::2], data_kind="attenuation")
    assert distance(ours, expected) < 1e-4 and not np.array_equal(ours, plain)
    with use_in_nabu(model), pytest.raises(OptionError, match=f"because {next(iter(preproc))}"):
        run("auto", sections=sections)


def test_auto_gains_from_coming_before_paganin_s_filter(tmp_path, monkeypatch):
    simulation = simulate((120, 12, 128))

    def sinograms(name, values, method):
        (folder := tmp_path / name).mkdir()
        scan = write_scan(folder, as_counts(values, simulation.angles))
        return sinograms_of(settings(scan, folder, method, phase=PAGANIN), monkeypatch)[0]

    truth = sinograms("truth", simulation.perfect, "")
    striped = sinograms("striped", simulation.striped, "")
    after = remove_rings(striped, angles=simulation.angles, data_kind="attenuation")
    with use_in_nabu():
        before = sinograms("ours", simulation.striped, "auto")
    assert (before - truth).std() < (after - truth).std() < (striped - truth).std()


@pytest.mark.parametrize(
    ("sections", "extra_options"),
    [
        ({"reconstruction": {"start_z": 3, "end_z": 3}}, {}),
        ({"phase": {"method": "paganin", "delta_beta": 1}}, {"margin": 1, "chunk_size": 5}),
        ({}, {"force_grouped_mode": True}),
    ],
    ids=["one slice", "margins", "two stages"],
)
def test_nabu_s_other_ways_of_running(run, sections, extra_options):
    plain, _ = run("", sections=sections, **extra_options)
    with use_in_nabu():
        ours, _ = run("vo", sections=sections, **extra_options)
    assert distance(ours, remove_rings(plain, "vo", backend="cpu")) < 1e-6


def test_the_cuda_pipeline_is_given_the_cuda_classes(scan, tmp_path, monkeypatch, cupy):
    monkeypatch.setattr(chunked.ChunkedPipeline, "backend", "cuda")
    config = settings(scan, tmp_path, "munch", "levels=3")
    with use_in_nabu():
        ours, pipeline = sinograms_of(copy.deepcopy(config), monkeypatch)
    assert type(pipeline.sino_deringer).__name__ == "CudaMunchDeringer"
    assert distance(ours, sinograms_of(config, monkeypatch)[0]) < 1e-5


@pytest.mark.gpu
@pytest.mark.parametrize(("method", "options", "tolerance"), [*CHOICES, ("auto", "", 1e-3)])
def test_nabu_s_cuda_pipeline_agrees_with_its_cpu_one(run, method, options, tolerance):
    with use_in_nabu():
        on_gpu, pipeline = run(method, options, "cuda", chunk_size=4)
        on_cpu, _ = run(method, options, chunk_size=4)
    assert pipeline.backend == "cuda"
    assert method == "auto" or pipeline.sino_deringer.backend.name == "cuda"
    # Its own flat-field and logarithm differ between the two by a few roundings.
    assert distance(on_gpu, on_cpu) < max(tolerance, 1e-4)


def test_vsnr_is_ours_with_nabu_s_defaults(run):
    plain, _ = run("")
    with use_in_nabu():
        ours, pipeline = run("vsnr", "maxit=5")
    assert package_of(pipeline) == "nabu_rings"
    expected = VSNRDeringer(plain.shape, padding=True, maxit=5).remove_rings(plain)
    assert distance(ours, expected) < 1e-6


def test_leaving_the_block_undoes_it_however_often_it_was_called(run):
    with use_in_nabu():
        with use_in_nabu():
            pass
        assert package_of(run("raven")[1]) == "nabu_rings"
    assert package_of(run("mean-division")[1]) == "nabu"
    with pytest.raises(KeyError, match="auto"):
        run("auto")


def radios_in_a_worker(nanny_class, config, task):
    chunked.ChunkedPipeline.FBPClass = recorder([])
    nanny = nanny_class(config)
    nanny.process_task(task)
    return nanny.pipeline.radios


def test_a_spawned_worker_has_the_change_and_the_model(run, corrected):
    task = {"sub_region": ((0, 120), (0, 6), (0, 128)), "margin": None}
    with use_in_nabu(), ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        arguments = reconstruction.NannyPipeline, run("auto")[1].process_config, task
        radios = pool.submit(radios_in_a_worker, *arguments).result()
    assert distance(radios.swapaxes(0, 1), corrected) < 1e-5


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (SimpleNamespace(__version__="2025.2.6"), "nabu 2025.2.6 is not supported, only 2026.1"),
        (SimpleNamespace(__version__="2026.10.0"), "nabu 2026.10.0 is not supported"),
        (None, "nabu is not installed"),
    ],
)
def test_another_nabu_gets_a_clear_message(module, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "nabu", module)
    with pytest.raises(BackendError, match=message):
        use_in_nabu()
    result = CliRunner().invoke(main, ["nabu", "any.conf"])
    assert (result.exit_code, message in result.output) == (2, True)


@pytest.fixture
def command(scan, tmp_path, monkeypatch):
    """`nabu-rings nabu` on a file with this method. Gives the result and the sinograms."""
    from nabu.app import reconstruct

    # nabu's parser uses its table up.
    monkeypatch.setattr(
        reconstruct, "ReconstructConfig", copy.deepcopy(reconstruct.ReconstructConfig)
    )
    monkeypatch.setattr(reconstruction, "_collect_cuda_gpus", lambda safe: {})
    monkeypatch.chdir(tmp_path)

    def command(method, options, *flags):
        sinograms, parser = [], configparser.ConfigParser()
        monkeypatch.setattr(chunked.ChunkedPipeline, "FBPClass", recorder(sinograms))
        parser.read_dict(settings(scan, tmp_path, method, options))
        with open("nabu.conf", "w") as file:
            parser.write(file)
        return CliRunner().invoke(main, ["nabu", "nabu.conf", *flags]), np.array(sinograms)

    return command


@pytest.mark.parametrize(
    ("in_file", "flags", "method", "options"),
    [
        (("vo", "snr=4;"), ["--option", "sm_size=5"], "vo", {"snr": 4, "sm_size": 5}),
        (("vo", "snr=4"), ["--method", "munch", "--option", "levels=3"], "munch", {"levels": 3}),
    ],
)  # fmt: skip
def test_the_command_runs_nabu_with_its_flags(command, run, in_file, flags, method, options):
    result, sinograms = command(*in_file, "--slice", "2-4", *flags)
    assert result.exit_code == 0, result.output
    with h5py.File("volume.hdf5") as file:
        recorded = file["entry0000/reconstruction/configuration/nabu_config/preproc"]
        assert recorded["sino_rings_correction"].asstr()[()] == method
    assert distance(sinograms, remove_rings(run("")[0][2:5], method, **options)) < 1e-4


def test_the_command_takes_a_model(command, model, corrected):
    model.save("model.h5")
    result, sinograms = command("", "", "--defects-from", "model.h5", "--slice", "2")
    assert result.exit_code == 0, result.output
    assert distance(sinograms, corrected[2:3]) < 1e-5


def test_the_command_warns_of_a_configuration_without_ring_removal(command):
    result, sinograms = command("", "")
    assert (result.exit_code, len(sinograms)) == (0, 6)
    assert "removes no rings" in result.output


def test_the_command_names_a_bad_option_before_nabu_starts(command):
    result, sinograms = command("munch", "sigma=0")
    assert (result.exit_code, len(sinograms)) == (2, 0)
    assert result.output == "error: sigma must be a number above 0, not 0\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is not a file"),
        (b"\x89HDF\xff", "cannot read"),
        (b"[a]\nb = 1", "no [dataset]"),
        (b"[dataset]\nlocation = absent.nx", "dataset/location"),
    ],
)
@pytest.mark.usefixtures("command")
def test_the_command_names_a_bad_file(tmp_path, content, message):
    if content:
        (tmp_path / "nabu.conf").write_bytes(content)
    result = CliRunner().invoke(main, ["nabu", str(tmp_path / "nabu.conf")])
    assert (result.exit_code, message in result.output) == (2, True)


@pytest.mark.gpu
def test_the_command_reconstructs_on_a_gpu_what_nabu_does(scan, tmp_path):
    """Nothing stands in here: these are nabu's command and ours, down to the slices."""
    volumes = []
    for program in (["nabu.app.reconstruct"], ["nabu_rings.cli", "nabu"]):
        folder, parser = tmp_path / program[0], configparser.ConfigParser()
        parser.read_dict(settings(scan, folder, "mean-subtraction", "filter_cutoff=(0, 30)"))
        with open(folder / "nabu.conf", "w") as file:
            parser.write(file)
        logging = ["--logfile", folder / "nabu.log"]
        subprocess.run([sys.executable, "-m", *program, folder / "nabu.conf", *logging], check=True)
        with h5py.File(folder / "volume.hdf5") as file:
            volumes.append(file["entry0000/reconstruction/results/data"][()])
    assert distance(*volumes) < 1e-3
