"""File to file: the time against moving the same bytes with h5py alone, and the peak memory.

    python benchmarks/files.py [--folder DIR] [--gigabytes 4.4] [--backend cpu] [--repeats 3]

It needs free disk of five times the scan's size. Every run is a new process, timed from outside
(start-up included), and begins with its input out of the file cache and nothing waiting to be
written. The scans made in `--folder` stay there and are used again; `--repeats 0` only makes them.
Linux only.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import h5py
import numpy as np

N_ANGLES, N_X, N_REFERENCES, N_DISTINCT = 1800, 2560, 20, 8


def make_scan(folder: Path, n_z: int, compressed: bool) -> Path:
    """A DXchange scan of noisy uint16 counts. Frames repeat, which no step can exploit."""
    path = folder / f"{'gzip' if compressed else 'contiguous'}_{n_z}_rows.h5"
    if path.exists():
        return path
    rng = np.random.default_rng(0)
    beam = 20000 * rng.normal(1, 0.02, (n_z, N_X))
    x = np.linspace(-1, 1, N_X)
    shifts = np.linspace(-0.3, 0.3, N_DISTINCT)
    sets = {
        "data": (N_ANGLES, [beam * np.exp(-np.exp(-9 * (x - shift) ** 2)) for shift in shifts]),
        "data_white": (N_REFERENCES, [beam] * 3),
        "data_dark": (N_REFERENCES, [0 * beam] * 3),
    }
    storage = {"chunks": (1, n_z, N_X), "compression": "gzip"} if compressed else {}
    with h5py.File(folder / "unfinished.h5", "w") as file:
        file["exchange/theta"] = np.linspace(0, 180, N_ANGLES, endpoint=False)
        for name, (count, means) in sets.items():
            frames = [rng.poisson(100 + mean).astype(np.uint16) for mean in means]
            chunks = [zlib.compress(frame.data, 4) for frame in frames] if compressed else []
            dataset = file.create_dataset(f"exchange/{name}", (count, n_z, N_X), "u2", **storage)
            for i in range(count):
                if compressed:
                    dataset.id.write_direct_chunk((i, 0, 0), chunks[i % len(chunks)])
                else:
                    dataset[i] = frames[i % len(frames)]
    return (folder / "unfinished.h5").rename(path)


def copy_with_h5py(source: str, target: str) -> dict[str, float]:
    """The floor: read every frame in the file's own order, and write as many bytes as we do."""
    with h5py.File(source, "r") as scan, h5py.File(target, "w") as output:
        data = scan["exchange/data"]
        block = np.empty((N_REFERENCES, *data.shape[1:]), np.uint16)
        result = np.ones(block.shape, np.float32)
        written = output.create_dataset("data", data.shape, np.float32)
        for name in ("data_white", "data_dark"):
            scan["exchange"][name].read_direct(block)
        for start in range(0, N_ANGLES, len(block)):
            data.read_direct(block, np.s_[start : start + len(block)])
            written.write_direct(result, dest_sel=np.s_[start : start + len(block)])
    started = time.perf_counter()
    with open(target, "r+b") as file:
        os.fsync(file.fileno())
    return {"flush": time.perf_counter() - started}


def correct(source: str, target: str, backend: str, limit: str) -> dict[str, float]:
    from nabu_rings import correct_file

    correct_file(source, target, "munch", backend=backend, max_memory=int(limit))
    status = Path("/proc/self/status").read_text()
    return {"peak": 1024 * int(status.split("VmHWM:")[1].split()[0])}


def in_new_process(call: str, source: Path, *arguments: object) -> dict[str, float]:
    target = source.with_name("output.h5")
    os.sync()
    with open(source, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    started = time.perf_counter()
    command = [sys.executable, __file__, "--call", call, source, target, *map(str, arguments)]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    seconds = time.perf_counter() - started
    target.unlink()
    return json.loads(printed) | {"seconds": seconds}


def compare(folder: Path, n_z: int, compressed: bool, backend: str, repeats: int) -> None:
    tenth, scan = (make_scan(folder, rows, compressed) for rows in (max(1, n_z // 10), n_z))
    if not repeats:
        return
    size = 2 * N_ANGLES * n_z * N_X
    limit = size // 4
    # The idle process has corrected a toy scan, so that its libraries and code are loaded.
    toy = folder / "toy.h5"
    with h5py.File(toy, "w") as file:
        file["exchange/data"] = np.random.default_rng(0).integers(900, 999, (64, 2, 64), "u2")
    idle = [in_new_process("correct", toy, backend, limit)["peak"] for _ in range(2)][-1]
    small = in_new_process("correct", tenth, backend, limit)["peak"]

    pairs = [
        (in_new_process("copy_with_h5py", scan), in_new_process("correct", scan, backend, limit))
        for _ in range(repeats)
    ]
    flushed = statistics.median(floor["seconds"] for floor, _ in pairs)
    cached = statistics.median(floor["seconds"] - floor["flush"] for floor, _ in pairs)
    ours = statistics.median(run["seconds"] for _, run in pairs)
    peak = max(run["peak"] for _, run in pairs)
    kind = "gzip by projection" if compressed else "contiguous"
    print(f"{kind}: {N_ANGLES} x {n_z} x {N_X} uint16 ({size / 1e9:.2f} GB), {backend} back end")
    print(f"  munch, on disk at the end  {ours:6.1f} s", [round(r["seconds"], 1) for _, r in pairs])
    print(f"  h5py, on disk at the end   {flushed:6.1f} s  ratio {ours / flushed:.2f}")
    print(f"  h5py, left in the cache    {cached:6.1f} s  ratio {ours / cached:.2f}")
    print(
        f"  memory above the idle {idle / 1e6:.0f} MB: {(peak - idle) / 1e6:.0f} MB, and"
        f" {(small - idle) / 1e6:.0f} MB for a tenth of the scan (limit {limit / 1e6:.0f} MB)",
        flush=True,
    )


def main() -> None:
    if sys.argv[1:2] == ["--call"]:
        call = {"correct": correct, "copy_with_h5py": copy_with_h5py}[sys.argv[2]]
        print(json.dumps(call(*sys.argv[3:])))
        return
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", help="on the disk to measure; by default a temporary one")
    parser.add_argument("--gigabytes", type=float, default=4.4, help="of the uint16 scan")
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    parser.add_argument("--only", choices=["contiguous", "gzip"])
    arguments = parser.parse_args()
    n_z = max(1, round(arguments.gigabytes * 1e9 / (2 * N_ANGLES * N_X)))
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.folder or temporary
        for kind in [arguments.only] if arguments.only else ["contiguous", "gzip"]:
            compare(Path(folder), n_z, kind == "gzip", arguments.backend, arguments.repeats)


if __name__ == "__main__":
    main()
