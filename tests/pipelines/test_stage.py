import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nabu_rings import (
    BackendError,
    InputError,
    MunchDeringer,
    NonFiniteWarning,
    OptionError,
    RingsError,
    SinoMeanDeringer,
    VoDeringer,
    WaveletsMedianDeringer,
    fit_detector,
    remove_rings,
)
from nabu_rings.cuda import runtime
from nabu_rings.pipeline import RingsStage, stage, table

from ..files import scans
from ..synthetic import distance, striped_sinograms

each_method = pytest.mark.parametrize("method", table.METHODS)


@pytest.mark.parametrize("method", [name for name in table.METHODS if name != "auto"])
@pytest.mark.parametrize(("layout", "n_rows"), [("sinograms", 5), ("projections", 16)])
def test_chunks_give_what_the_whole_scan_gives(method, layout, n_rows):
    sinos = striped_sinograms((37, 40, 64))
    expected = remove_rings(sinos, method, backend="cpu")
    rings = RingsStage(method, layout, "cpu")
    z_axis = int(layout == "projections")
    pieces = []
    for read, kept in rings.chunks(len(sinos), n_rows):
        chunk = sinos[read].swapaxes(0, z_axis).copy()
        assert rings(chunk) is chunk
        pieces.append(chunk.swapaxes(0, z_axis)[kept])
    assert distance(np.concatenate(pieces), expected) < 1e-6


@pytest.fixture(scope="module")
def fitted():
    raw = scans.raw_scan(n_z=20)
    given = {"flats": raw.flats, "darks": raw.darks, "angles": raw.angles}
    return raw, fit_detector(raw.projections, layout="projections", **given)


def in_chunks(rings, radios):
    pieces = [
        rings(radios[:, read].astype(np.float32), first_row=read.start)[:, kept]
        for read, kept in rings.chunks(radios.shape[1], 3)
    ]
    return np.concatenate(pieces, axis=1)


def test_raw_chunks_get_the_whole_model(fitted, tmp_path, backend):
    raw, model = fitted
    model.save(tmp_path / "model.h5")
    expected = model.apply(raw.projections)
    for given in (model, tmp_path / "model.h5"):
        rings = pickle.loads(
            pickle.dumps(RingsStage("auto", "projections", backend, defects_from=given))
        )
        assert distance(in_chunks(rings, raw.projections), expected) < 1e-5
    whole = remove_rings(raw.projections, layout="projections", defects_from=model)
    assert distance(whole, expected) < 1e-5


@pytest.mark.parametrize("data_kind", [None, "attenuation"])
def test_chunks_after_a_flat_field_get_the_defects_alone(fitted, data_kind):
    raw, model = fitted
    rings = RingsStage("auto", "projections", defects_from=model, data_kind=data_kind)
    expected = -np.log(model.apply(raw.projections))
    assert distance(in_chunks(rings, raw.attenuation), expected) < 1e-4


def test_a_model_is_refused_where_it_would_give_a_wrong_image(fitted):
    raw, model = fitted
    rings, counts = RingsStage("auto", "projections", defects_from=model), raw.projections.copy()
    for message, call in {
        "its flats do not suit": lambda: rings(counts[::-1].astype("f") * 0.8),
        "float32 array as out": lambda: rings(counts),
        "first_row": lambda: rings(counts[:, :5].astype("f")),
        "fit it with protect": lambda: remove_rings(
            counts, layout="projections", defects_from=model, protect=[3]
        ),
    }.items():
        with pytest.raises(RingsError, match=message):
            call()
    np.testing.assert_array_equal(counts, raw.projections)


@each_method
def test_device_chunks_are_corrected_in_place(method, cupy):
    radios = striped_sinograms((3, 40, 64)).swapaxes(0, 1).copy()
    on_device = cupy.asarray(radios)
    for backend, data in [("auto", on_device), ("cpu", radios)]:
        rings = RingsStage(method, "projections", backend)
        for rows in (slice(0, 2), slice(2, 3)):
            rings(data[:, rows])
    # On the CPU alone, a change in the last bit of this input moves auto's result by 1.4e-4.
    assert distance(on_device.get(), radios) < (3e-4 if method == "auto" else 1e-4)


def test_a_host_chunk_goes_through_the_back_end_asked_for(backend):
    sinos = striped_sinograms((2, 40, 64))
    rings, out = RingsStage("munch", backend=backend, fft_backend="cufft"), np.empty_like(sinos)
    assert rings(sinos, out) is out
    assert rings.plan(sinos.shape).backend.name == backend
    assert distance(out, remove_rings(sinos, "munch", backend="cpu")) < 1e-5


def test_the_plan_for_a_chunk_is_the_one_that_corrects_it():
    rings, chunk = RingsStage("auto", backend="cpu"), striped_sinograms((3, 40, 64))
    rings(chunk)
    assert rings.plan_for(chunk).offsets.shape == (3, 64)


def test_a_plan_is_kept_for_each_shape_up_to_a_bound():
    rings = RingsStage("mean-subtraction", backend="cpu")
    first, second = rings.plan((8, 40, 64)), rings.plan((8, 40, 65))
    for n_x in range(66, 66 + stage.MAX_PLANS):
        assert rings.plan((3, 40, 64)) is first
        rings.plan((8, 40, n_x))
    assert rings.plan((8, 40, 65)) is not second


def test_it_pickles_without_its_plans(backend):
    rings = RingsStage("munch", "projections", backend, sigma=2)
    unused = pickle.dumps(rings)
    radios = striped_sinograms((40, 2, 64))
    expected = rings(radios.copy())
    assert pickle.dumps(rings) == unused
    assert len(unused) < 300
    np.testing.assert_array_equal(pickle.loads(unused)(radios), expected)


def test_a_cuda_stage_can_be_made_but_not_run_without_a_gpu(monkeypatch):
    monkeypatch.setattr(runtime, "why_no_gpu", lambda: "there is none")
    rings = pickle.loads(pickle.dumps(RingsStage("vo", backend="cuda")))
    with pytest.raises(BackendError, match="there is none"):
        rings(striped_sinograms((1, 40, 64)))


@each_method
def test_threads_may_share_a_stage(method):
    chunks = [striped_sinograms((2, 40, 64), seed) for seed in range(6)]
    expected = [remove_rings(chunk, method) for chunk in chunks]
    with ThreadPoolExecutor(3) as pool:
        assert distance(list(pool.map(RingsStage(method), chunks)), expected) < 1e-6


@each_method
def test_the_margin_is_the_most_that_any_chunk_needs(method):
    rings = RingsStage(method)
    added = [
        max(kept.start, read.stop - read.start - kept.stop) for read, kept in rings.chunks(99, 1)
    ]
    assert rings.margin == max(added)
    assert (rings.margin > 0) == (method == "auto")


@each_method
def test_the_memory_need_is_that_of_the_plan_in_either_layout(method):
    expected = table.make_deringer(method, (20, 400, 512), {}).scratch_bytes(20)
    assert RingsStage(method, "projections", "cpu").scratch_bytes((400, 20, 512)) == expected > 0


@pytest.mark.parametrize(
    ("name", "text", "cls", "options"),
    [
        ("munch", None, MunchDeringer, {"padding": True}),
        (" Munch ", "sigma=2.5 ; levels = 3;", MunchDeringer,
         {"sigma": 2.5, "levels": 3, "padding": True}),
        ("munch", "padding='no'; wname='db3'", MunchDeringer, {"wname": "db3"}),
        ("munch", "padding=0", MunchDeringer, {}),
        ("munch", "padding=(8, 4)", MunchDeringer, {"padding": (8, 4)}),
        ("wavelets", "sigma=1.0; levels=3; padding=False", WaveletsMedianDeringer, {"levels": 3}),
        ("vo", "sm_size=5", VoDeringer, {"sm_size": 5}),
        ("mean_division", "", SinoMeanDeringer, {"mode": "divide"}),
        ("mean-subtraction", "filter_cutoff=(0, 30)", SinoMeanDeringer, {"filter_cutoff": (0, 30)}),
    ],
)  # fmt: skip
def test_nabu_s_strings_take_nabu_s_defaults(name, text, cls, options):
    sinos = striped_sinograms((1, 256, 128))
    expected = cls(sinos.shape, **options).remove_rings(sinos.copy())
    np.testing.assert_array_equal(RingsStage.from_nabu(name, text, backend="cpu")(sinos), expected)


@pytest.mark.parametrize("name", ["", "None", None])
def test_no_method_changes_nothing(name, backend):
    sinos = striped_sinograms((2, 40, 64))
    rings = RingsStage.from_nabu(name, "sigma=1", backend=backend)
    np.testing.assert_array_equal(rings(sinos, np.empty_like(sinos)), sinos)
    assert (rings.margin, rings.scratch_bytes(sinos.shape)) == (0, 0)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("vsnr2", "", "sino_rings_correction must be one of"),
        ("munch", "sigma", "not one: 'sigma'"),
        ("munch", "sigma=1, levels=2", "between semicolons"),
        ("munch", "wname=db15", "text in quotes"),
        ("munch", "sigma=abs(-1)", "not one"),
        ("munch", "sigam=1", "did you mean 'sigma'"),
        ("munch", "layout='projections'", "no option 'layout'"),
        ("munch", "sigma=0", "sigma must be"),
    ],
)
def test_bad_strings_are_refused_at_once(name, text, message):
    with pytest.raises(OptionError, match=message):
        RingsStage.from_nabu(name, text)


def test_bad_calls_are_named():
    rings = RingsStage("vo")
    with pytest.raises(InputError, match="must be an array"):
        rings([[1.0, 2.0]])
    with pytest.raises(InputError, match="not within"):
        rings.rows_needed(4, 9, 8)
    with pytest.raises(OptionError, match="n_rows"):
        list(rings.chunks(8, 0))
    with pytest.raises(OptionError, match="angles"):
        RingsStage("auto", angles=np.arange(30))(striped_sinograms((1, 40, 64)))


def test_the_warning_points_at_the_caller():
    sinos = striped_sinograms((1, 40, 64))
    sinos[0, 3, 9] = np.inf
    with pytest.warns(NonFiniteWarning) as caught:
        RingsStage("vo")(sinos)
    assert caught[0].filename == __file__
