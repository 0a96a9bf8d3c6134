"""Running a batch from the folder "in" to the folder "out"."""

import csv

from click.testing import CliRunner

from nabu_rings import correct_files
from nabu_rings.cli import main


def batch(inputs="in", output="out", method="munch", **arguments):
    results = correct_files(inputs, output, method, **{"backend": "cpu"} | arguments)
    return {result.name: result for result in results}


def statuses(**arguments):
    return [result.status for result in batch(**arguments).values()]


def command(*flags):
    words = ["batch", "in", "--output-dir", "out", "--method", "munch", "--backend", "cpu", *flags]
    return CliRunner().invoke(main, words, catch_exceptions=False)


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
