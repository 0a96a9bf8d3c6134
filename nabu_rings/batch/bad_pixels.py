"""The detector pixels that are bad in scan after scan."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from .ledger import Entry, Ledger

# A pixel is bad again and again if it is bad in this many scans, and in this share of the scans
# since its first. So a new fault counts at once, and chance does not count in a long beamtime.
MIN_SCANS, MIN_SHARE = 2, 0.25
MAX_MARKS = 20_000


@dataclass
class Detector:
    """The pixels that are bad again and again in frames of one size, the most frequent first."""

    shape: tuple[int, ...]
    entries: list[Entry]  # the scans, in the order in which they were taken
    pixels: np.ndarray  # the row and the column of each
    counts: np.ndarray  # the number of scans in which it was bad
    first: np.ndarray  # the index of the first of those

    def rows(self, most: int | None = None) -> Iterator[tuple[int, int, int, str]]:
        """Yield each pixel's row, column, count and first scan."""
        for (z, x), count, first in zip(self.pixels[:most], self.counts, self.first, strict=False):
            yield int(z), int(x), int(count), self.entries[first].result.name

    def png(self) -> bytes:
        """Draw where the pixels are, and how the number of bad ones went through the beamtime."""
        from matplotlib.figure import Figure  # it is slow to import

        (n_z, n_x), n_scans = self.shape, len(self.entries)
        figure = Figure((12.6, np.clip(6.2 * n_z / n_x, 1.6, 4.2) + 0.9), layout="constrained")
        places, course = figure.subplots(1, 2, width_ratios=(3, 2))
        shown = slice(None, None, -(len(self.counts) // MAX_MARKS + 1))  # the worst on top
        (z, x), counts = self.pixels[shown].T, self.counts[shown]
        size = 36 if len(z) < 300 else 6
        dots = places.scatter(x, z, size, counts, cmap="plasma_r", vmin=0, vmax=n_scans)
        places.set(xlim=(-0.5, n_x - 0.5), ylim=(n_z - 0.5, -0.5), xlabel="column", ylabel="row")
        figure.colorbar(dots, pad=0.02, label="scans")

        numbers, lasting = range(1, n_scans + 1), np.bincount(self.first, None, n_scans).cumsum()
        in_each = [entry.result.n_repaired for entry in self.entries]
        course.plot(numbers, in_each, ".", label="bad in that scan")
        course.step(numbers, lasting, where="mid", label="bad again and again")
        start, end = (datetime.fromtimestamp(self.entries[i].taken) for i in (0, -1))
        label = f"scan, from {start:%d %b %H:%M} to {end:%d %b %H:%M}"
        course.set(xlabel=label, ylabel="pixels", ylim=(0, 1.1 * max(*in_each, *lasting, 1)))
        course.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderpad=0)
        for axes in (places, course):
            axes.locator_params(integer=True)
        figure.savefig(file := io.BytesIO(), format="png", dpi=100)
        return file.getvalue()


def find_detectors(ledger: Ledger, entries: list[Entry]) -> list[Detector]:
    """Count the bad pixels, for each size of frame that several finished scans have."""
    by_shape: dict[tuple[int, ...], list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: (entry.taken, entry.result.name)):
        if entry.is_finished and entry.result.shape and not entry.result.is_volume:
            by_shape.setdefault(entry.result.shape[1:], []).append(entry)
    return [_count(ledger, *each) for each in sorted(by_shape.items()) if len(each[1]) >= MIN_SCANS]


def _count(ledger: Ledger, shape: tuple[int, ...], entries: list[Entry]) -> Detector:
    counts, first = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
    for i, entry in reversed(list(enumerate(entries))):
        for pixels in ledger.arrays(entry.result.name, "bad_pixels").values():
            counts[tuple(pixels.T)] += 1
            first[tuple(pixels.T)] = i
    is_lasting = (counts >= MIN_SCANS) & (counts >= MIN_SHARE * (len(entries) - first))
    order = np.argsort(-counts[is_lasting], kind="stable")
    found = np.argwhere(is_lasting), counts[is_lasting], first[is_lasting]
    return Detector(shape, entries, *(each[order] for each in found))
