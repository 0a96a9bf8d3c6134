"""The emulated device catches each mistake that it is meant to catch."""

import platform

import numpy as np
import pytest

from nabu_rings import remove_rings
from nabu_rings.cuda import runtime, transfer
from nabu_rings.pipeline.table import make_deringer

from .cuda_host import streams
from .cuda_host.counting import counting
from .synthetic import distance, striped_sinograms

SINOS = striped_sinograms((8, 32, 64))


def scale(spectra, n, shares, factor=2.0):
    runtime.launch("damping.cu:keep_removed_share", (1,), (32,), spectra, n, shares, factor)


def test_one_value_past_the_end_is_caught(emulated):
    spectra, shares = emulated.ones(6, np.complex64), emulated.ones(5, np.float32)
    scale(spectra, 6, shares)
    with pytest.raises(AssertionError, match="keep_removed_share used an address"):
        spectra.get()
    spectra[...] = 1
    scale(spectra, 5, shares)
    assert spectra.tolist() == [2] * 5 + [1]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="host.h sets this mode on x86 only")
def test_subnormal_numbers_are_flushed_to_zero(emulated):
    spectra = emulated.full(1, 1e-30, np.complex64)
    scale(spectra, 1, emulated.ones(1, np.float32), 1e-10)
    assert spectra.item() == 0


def test_arguments_of_the_wrong_type_are_caught(emulated):
    spectra, shares = emulated.ones(4, np.complex64), emulated.ones(8, np.float32)
    for place, arguments in [
        (1, (4.0, shares)),
        (1, (np.int64(4), shares)),
        (2, (4, shares.astype(np.int32))),
        (2, (4, shares[::2])),
        (2, (4, np.ones(1, np.float32))),
        (3, (4, shares, 2)),
    ]:
        with pytest.raises(AssertionError, match=f"argument {place} of"):
            scale(spectra, *arguments)
    with pytest.raises(TypeError, match="float32 with x contiguous"):
        runtime.stack(emulated.ones((1, 2, 2)))


def test_host_and_device_arrays_do_not_mix(emulated):
    for mix in (np.asarray, np.ones(2).__add__, lambda array: array @ np.ones(2)):
        with pytest.raises(TypeError):
            mix(emulated.ones(2))


@pytest.mark.parametrize(
    ("owner", "wait"), [(streams.Stream, "wait_event"), (streams.Event, "synchronize")]
)
def test_a_missing_wait_gives_a_wrong_result(emulated, monkeypatch, owner, wait):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", SINOS[0].nbytes)
    result = np.empty_like(SINOS)

    def double():
        transfer.round_trip(lambda work: work.__imul__(2), SINOS, result)
        streams.run_every_stream()
        return np.array_equal(result, 2 * SINOS)

    assert double()
    monkeypatch.setattr(owner, wait, lambda *_: None)
    assert not double()


@pytest.mark.parametrize(
    ("method", "launches"), [("munch", 10), ("vo", 18), ("mean-subtraction", 3)]
)
def test_a_stack_on_the_device_takes_few_launches_and_no_upload(emulated, method, launches):
    deringer, data = make_deringer(method, SINOS.shape, {}, "cuda"), emulated.asarray(SINOS)
    with counting() as counts:
        deringer.remove_rings(data)
    assert distance(data.get(), remove_rings(SINOS, method, backend="cpu")) < 1e-5
    assert 0 < len(counts.modules) <= counts.launches <= launches
    assert (counts.uploads, counts.syncs, counts.download_bytes) == (0, 2, len(SINOS))
    assert 0 < counts.peak_device_bytes <= deringer.scratch_bytes(len(SINOS))


def test_a_host_stack_crosses_once_each_way_in_three_buffers(emulated, monkeypatch):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 2 * SINOS[0].nbytes)
    deringer = make_deringer("mean-subtraction", SINOS.shape, {}, "cuda")
    with counting() as counts:
        deringer.remove_rings(SINOS.copy())
    assert (counts.uploads, counts.upload_bytes) == (4, SINOS.nbytes)
    assert SINOS.nbytes <= counts.download_bytes < SINOS.nbytes + 100
    assert counts.peak_pinned_bytes == 3 * transfer.CHUNK_BYTES
