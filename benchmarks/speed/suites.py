"""The benchmark's tables. Each yields its rows as dicts."""

import sys
from contextlib import contextmanager
from functools import cache

import numpy as np

import nabu_rings

from .contenders import PEERS, ours
from .measure import Device, Host, best_seconds, time_contender, time_copy, timing_of
from .stacks import SHAPE, striped_stack

N_Z = {"cpu": 32, "cuda": 64}
COUNTED_SHAPE = (40, 180, 256)
COUNTED_AUTO_SHAPE = (32, *SHAPE)
SWEEP_SHAPES = [(180, 2560), (1800, 512), SHAPE, (1800, 8192), (18000, 2560)]
SWEEP_PIXELS = {"cpu": 2**26, "cuda": 2**28}


@cache
def _stack(n_z):
    return striped_stack(n_z, *SHAPE)


def _place(backend):
    return Device() if backend == "cuda" else Host()


def _reference(method, sino):
    """Return the first CPU peer's result, or None if there is none or it is not installed."""
    try:
        return PEERS["cpu"][method][0].plan((1, *SHAPE))(sino[None].copy())[0]
    except (KeyError, ImportError):
        return None


def against_peers(backend, methods):
    """Time ours on one core or on the GPU, and each peer. `auto` is compared with their Vo."""
    nabu_rings.set_num_threads(1)
    place, on_host = _place(backend), _stack(N_Z[backend])
    stack = place.xp.asarray(on_host)
    copy = time_copy(stack, place)
    yield {"method": "copy", "ms": copy.ms, "GB/s": copy.gb_per_s}

    @cache
    def time_peer(peer):
        try:
            return time_contender(peer, stack[:1] if peer.is_slow else stack, place)
        except ImportError as error:
            print(f"{peer.name} is left out: {error}", file=sys.stderr)
            return None

    for method in methods:
        own = time_contender(ours(method, backend), stack, place)
        peers = PEERS[backend]["vo" if method == "auto" else method]
        timings = {"nabu_rings": own} | {p.name: t for p in peers if (t := time_peer(p))}
        if backend == "cpu":
            first_peer = timings.get(peers[0].name)
            reference = first_peer.first if first_peer and method != "auto" else None
        else:
            reference = _reference(method, on_host[0])
        for name, timing in timings.items():
            first = timing.first.astype(np.float64)
            row = {
                "method": method,
                "by": name + (" (Vo)" if method == "auto" else "") * (timing is not own),
            }
            row |= {"ms": timing.ms, "GB/s": timing.gb_per_s}
            row |= {"x ours": timing.ms / own.ms, "x copy": timing.ms / copy.ms}
            row |= {"peak MB": timing.peak_mb, "min": first.min(), "mean": first.mean()}
            row |= {"max": first.max()}
            if reference is not None:
                gap = np.linalg.norm(first - reference)
                row["from the first peer"] = gap / np.linalg.norm(reference)
            yield row


def layouts(backend, methods):
    """Measure the time in other layouts, and the memory for a shorter stack."""
    nabu_rings.set_num_threads(1)
    place = _place(backend)
    stack = place.xp.asarray(_stack(N_Z[backend]))
    n_z, n_angles, n_x = stack.shape
    # As nabu passes them: a view of projections, cropped so that no line is aligned.
    view = place.xp.empty((n_angles, n_z + 1, n_x + 7), np.float32)[:, 1:, 3:-4].swapaxes(0, 1)
    for method in methods:
        plain = time_contender(ours(method, backend), stack, place)
        radios = time_contender(ours(method, backend, "projections"), stack, place, memory=False)
        strided = time_contender(ours(method, backend), stack, place, view, memory=False)
        half = time_contender(ours(method, backend), stack[: n_z // 2], place)
        yield {
            "method": method,
            "ms": plain.ms,
            "projections x": radios.ms / plain.ms,
            "cropped view x": strided.ms / plain.ms,
            f"peak MB, {n_z} rows": plain.peak_mb,
            f"peak MB, {n_z // 2} rows": half.peak_mb,
        }


def cores(methods):
    stack, place = _stack(N_Z["cpu"]), Host()
    nabu_rings.set_num_threads(None)
    counts = sorted({1, 2, nabu_rings.get_num_threads()})

    def time_one(method):
        if method != "copy":
            return time_contender(ours(method, "cpu"), stack, place, memory=False).ms
        target = stack.copy()

        def copy():
            nabu_rings.threads.parallel_for(
                lambda a, b: np.copyto(target[a:b], stack[a:b]), len(stack)
            )

        return timing_of(best_seconds(copy, place), stack).ms

    for method in ["copy", *methods]:
        times = {}
        for count in counts:
            nabu_rings.set_num_threads(count)
            times[count] = time_one(method)
        speed_ups = {f"{count} cores x": times[1] / times[count] for count in counts[1:]}
        yield {"method": method, "ms on 1 core": times[1]} | speed_ups


def sweep(backend, methods):
    nabu_rings.set_num_threads(1)
    place = _place(backend)
    for n_angles, n_x in SWEEP_SHAPES:
        n_z = max(2, SWEEP_PIXELS[backend] // (n_angles * n_x))
        stack = place.xp.asarray(striped_stack(n_z, n_angles, n_x))
        for method in methods:
            row = {"method": method, "angles": n_angles, "columns": n_x, "rows": n_z}
            for layout in ("sinograms", "projections"):
                timing = time_contender(ours(method, backend, layout), stack, place, memory=False)
                row[f"ps a pixel, {layout}"] = 1e9 * timing.ms / (n_angles * n_x)
            yield row


def through_the_gpu(methods):
    """Time host arrays against pinned copies up and down at the same time."""
    from nabu_rings.cuda.transfer import empty_pinned

    nabu_rings.set_num_threads(None)
    device, stack = Device(), _stack(N_Z["cuda"])
    cupy = device.xp
    pinned, returned = empty_pinned(stack.shape), empty_pinned(stack.shape)
    up, down = cupy.empty(stack.shape, np.float32), cupy.zeros(stack.shape, np.float32)
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]

    def upload():
        up.set(pinned, stream=streams[0])

    def download():
        down.get(stream=streams[1], out=returned, blocking=False)

    for name, work in [
        ("up", upload),
        ("down", download),
        ("both", lambda: (upload(), download())),
    ]:
        link = timing_of(best_seconds(work, device), stack)
        yield {"method": f"pinned copy, {name}", "ms": link.ms, "GB/s": link.gb_per_s}
    for method in methods:
        for memory, work in [("pageable", None), ("pinned", pinned)]:
            timing = time_contender(ours(method, "cuda"), stack, Host(), work, memory=False)
            row = {"method": method, "memory": memory, "ms": timing.ms, "GB/s": timing.gb_per_s}
            yield row | {"share of both": link.ms / timing.ms}


@contextmanager
def _emulated_gpu():
    """Yield the tests' emulation of CuPy, with no self-check."""
    import pytest

    from nabu_rings.cuda import self_check
    from tests.cuda_host import fake_cupy

    with pytest.MonkeyPatch.context() as patch:
        fake_cupy.install(patch)
        patch.setattr(self_check, "verdict", lambda *_, **__: self_check.Verdict(0.0))
        yield fake_cupy


def _count(run, data):
    """Return the counts of ``run(data)``, and the columns that both tables of counts have."""
    from tests.cuda_host.counting import counting

    with counting() as counts:
        run(data)
    return counts, {
        "modules": len(counts.modules) + len(counts.cupy_modules),
        "launches": counts.launches,
        "CuPy operations": counts.array_operations,
        "waits": counts.syncs,
        "uploads": counts.uploads,
    }


def cuda_calls(methods):
    """Count what each method asks of a GPU for one stack, on the tests' emulation."""
    from unittest.mock import patch

    from nabu_rings.cuda import transfer

    stack = striped_stack(*COUNTED_SHAPE)
    with _emulated_gpu() as cupy, patch.object(transfer, "CHUNK_BYTES", stack.nbytes // 4):
        for method in methods:
            run = ours(method, "cuda").plan(stack.shape)
            run(cupy.asarray(stack))  # so that nothing cached is counted
            for place, data in [("device", cupy.asarray(stack)), ("host", stack.copy())]:
                counts, columns = _count(run, data)
                yield {
                    "method": method,
                    "data on": place,
                    **columns,
                    "uploaded / data": counts.upload_bytes / stack.nbytes,
                    "device peak / data": counts.peak_device_bytes / stack.nbytes,
                }


def cuda_auto():
    """Count `auto` on the emulation at full size, in its first call and in a later one."""
    stack = striped_stack(*COUNTED_AUTO_SHAPE)
    with _emulated_gpu() as cupy, nabu_rings.threads.using_threads(2):
        run = ours("auto", "cuda").plan(stack.shape)
        for call, move in [("first, device", cupy.asarray), ("later, host", np.asarray)]:
            counts, columns = _count(run, move(stack))
            yield {
                "call": call,
                **columns,
                "repeated bytes": counts.repeated_upload_bytes,
                "device MiB": counts.peak_device_bytes // 2**20,
                "pinned MiB": counts.peak_pinned_bytes // 2**20,
            }
