"""How soon the viewer has each picture ready to send, and its memory.

    python -m benchmarks.viewer [SCAN] [--max-memory 4GB] [--whole-fit]

With no SCAN it uses one of 1800 x 2160 x 2560 that repeats 27 rows, so it is read from the file
cache. The times do not include the browser's drawing. Linux only.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import h5py
import psutil

SHAPE, REPEATED_ROWS = (1800, 2160, 2560), 27


def write_scan(path: Path) -> None:
    from nabu_rings.demo.simulation import simulate, write_dxchange

    band = path.with_name("band.h5")
    write_dxchange(simulate((SHAPE[0], 9, SHAPE[2])), band)
    with h5py.File(band) as small, h5py.File(path, "w") as file:
        file["exchange/theta"] = small["exchange/theta"][()]
        for name in ("data", "data_white", "data_dark"):
            values = small[f"exchange/{name}"][()]
            source = h5py.VirtualSource(
                file.create_dataset(f"stored/{name}", data=values.repeat(3, 1))
            )
            layout = h5py.VirtualLayout((len(values), *SHAPE[1:]), values.dtype)
            for start in range(0, SHAPE[1], REPEATED_ROWS):
                layout[:, start : start + REPEATED_ROWS] = source
            file.create_virtual_dataset(f"exchange/{name}", layout)


def measure(scan: Path, max_memory: str, whole_fit: bool) -> None:
    started = time.perf_counter(), time.process_time()
    from nabu_rings import view

    def tell(what, is_true):
        while not is_true():
            assert not session.error, session.error
            time.sleep(0.005)
        wall, cpu = time.perf_counter() - started[0], time.process_time() - started[1]
        print(f"{what:<44}{wall:7.2f} s{cpu:7.2f} s of CPU", flush=True)

    def picture():
        return session.shown[2] if session.shown and session.shown[1] == session.place else None

    def tell_row(name):
        tell(f"{name}: a first picture", picture)
        tell(f"{name}: before and after", lambda: len(picture().versions) == 2)
        tell(f"{name}: sharp", lambda: picture().done == 1)

    with view(scan, backend="cpu", max_memory=max_memory) as viewer:
        session, idle = viewer._session, psutil.Process().memory_info().rss
        tell_row("start")
        for name in ["preview", "fitted"][: 1 + whole_fit]:
            if name == "fitted":
                tell("the whole fit", lambda: session.is_exact)
            started = time.perf_counter(), time.process_time()
            session.look_at(row=(session.place.row + 100) % session.rows.shape[1])
            tell_row(f"{name}, another row")
        started, last = (time.perf_counter(), time.process_time()), picture()
        session.set_strength(0.5)
        tell("another strength", lambda: picture() is not last)
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"peak memory beyond the start: {(peak - idle) / 1e9:.2f} GB of {max_memory}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", nargs="?", type=Path)
    parser.add_argument("--max-memory", default="4GB")
    parser.add_argument("--whole-fit", action="store_true", help="also wait for it: minutes")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not given.scan:  # in another process, so that imports and memory are measured afresh
            given.scan = Path(folder, "scan.h5")
            writer = multiprocessing.Process(target=write_scan, args=[given.scan])
            writer.start()
            writer.join()
        measure(given.scan, given.max_memory, given.whole_fit)
