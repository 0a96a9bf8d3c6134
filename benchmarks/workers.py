"""File to file with `vo`, on a local Dask cluster of one worker and of two, one thread each.

python -m benchmarks.workers [--rows 128]
"""

import tempfile
from pathlib import Path

import click
from distributed import LocalCluster

from nabu_rings import correct_file

from .files import make_scan
from .printing import print_table

REPEATS = 3


def best_run(scan, n_workers):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=n_workers, threads_per_worker=1, **loopback) as cluster:
        runs = []
        for _ in range(1 + REPEATS):
            output = scan.with_name("output.h5")
            runs.append(correct_file(scan, output, "vo", backend="cpu", scheduler=cluster))
            output.unlink()
    return min(runs[1:], key=lambda run: run.seconds)  # the first loads the compiled code


@click.command(help="Time one Dask worker against two.")
@click.option("--rows", default=128, show_default=True, help="Each is 1800 x 2560.")
def main(rows):
    with tempfile.TemporaryDirectory() as folder:
        scan = make_scan(Path(folder), rows, compressed=False)
        runs = {count: best_run(scan, count) for count in (1, 2)}
    table = [
        {"workers": count, "s": run.seconds, "speed-up": runs[1].seconds / run.seconds}
        for count, run in runs.items()
    ]
    print_table(f"vo on {rows} rows, file to file", table)


if __name__ == "__main__":
    main()
