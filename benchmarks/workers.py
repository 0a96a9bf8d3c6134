"""File to file with `vo`, on a local Dask cluster of one worker and of two, one thread each.

python -m benchmarks.workers [--rows 256]

A worker reads and writes beside its one computing thread, so a lone one borrows a second core
unless it is pinned. Both ways are timed. Linux only.
"""

import os
import tempfile
from pathlib import Path

import click
from distributed import Client, LocalCluster

from nabu_rings import correct_file

from .files import make_scan
from .printing import print_table

REPEATS = 3


def pin(core):
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {core})


def best_run(scan, n_workers, is_pinned):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=n_workers, threads_per_worker=1, **loopback) as cluster:
        if is_pinned:
            with Client(cluster) as client:
                cores = sorted(os.sched_getaffinity(0))
                for core, worker in zip(cores, client.nthreads(), strict=False):
                    client.run(pin, core, workers=[worker])
        runs = []
        for _ in range(1 + REPEATS):
            output = scan.with_name("output.h5")
            runs.append(correct_file(scan, output, "vo", backend="cpu", scheduler=cluster))
            output.unlink()
    return min(runs[1:], key=lambda run: run.seconds)  # the first loads the compiled code


@click.command(help="Time one Dask worker against two.")
@click.option("--rows", default=256, show_default=True, help="Each is 1800 x 2560.")
def main(rows):
    with tempfile.TemporaryDirectory() as folder:
        scan = make_scan(Path(folder), rows, compressed=False)
        table = []
        for cores, is_pinned in [("one each", True), ("any", False)]:
            one, two = (best_run(scan, count, is_pinned).seconds for count in (1, 2))
            table.append(
                {"cores": cores, "1 worker s": one, "2 workers s": two, "ratio": one / two}
            )
    print_table(f"vo on {rows} rows, file to file", table)


if __name__ == "__main__":
    main()
