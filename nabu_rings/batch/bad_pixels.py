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
WIDTH, TALLEST, SHORTEST = 620, 420, 160  # of the map, in the picture's pixels
MAX_MARKS = 20_000


@dataclass
class Detector:
    """The bad pixels of all scans with one size of frame.

    Attributes
    ----------
    entries
        The scans, in the order in which they were taken.
    pixels, counts, first
        For each pixel that is bad again and again: its (row, column), the number of scans in which
        it was bad, and the index of the first of those. The most frequent come first.
    """

    shape: tuple[int, int]
    entries: list[Entry]
    pixels: np.ndarray
    counts: np.ndarray
    first: np.ndarray

    def rows(self, most: int | None = None) -> Iterator[tuple[int, int, int, str]]:
        """Yield each pixel's row, column, count and first scan."""
        for (z, x), count, first in zip(self.pixels[:most], self.counts, self.first, strict=False):
            yield int(z), int(x), int(count), self.entries[first].result.name


def find_detectors(ledger: Ledger, entries: list[Entry]) -> Iterator[Detector]:
    """Count the bad pixels, for each size of frame that several finished scans have."""
    by_shape: dict[tuple[int, int], list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: (entry.taken, entry.result.name)):
        if entry.is_finished and entry.result.shape and not entry.result.is_volume:
            by_shape.setdefault(entry.result.shape[1:], []).append(entry)
    for shape, own in sorted(by_shape.items()):
        if len(own) < MIN_SCANS:
            continue
        counts, first = np.zeros(shape, np.int32), np.zeros(shape, np.int32)
        for i, entry in reversed(list(enumerate(own))):
            for pixels in ledger.arrays(entry.result.name, "bad_pixels").values():
                counts[tuple(pixels.T)] += 1
                first[tuple(pixels.T)] = i
        pixels = np.argwhere(counts >= MIN_SCANS)
        counts, first = counts[tuple(pixels.T)], first[tuple(pixels.T)]
        order = np.argsort(-counts, kind="stable")
        order = order[counts[order] >= MIN_SHARE * (len(own) - first[order])]
        yield Detector(shape, own, pixels[order], counts[order], first[order])


def draw_detector(detector: Detector) -> bytes:
    """Draw where those pixels are, and how the number of bad pixels went through the beamtime."""
    from matplotlib.figure import Figure  # it is slow to import

    from ..pictures.drawing import ALERT, FAINT

    (n_z, n_x), n_scans = detector.shape, len(detector.entries)
    height = int(np.clip(WIDTH * n_z / n_x, SHORTEST, TALLEST))
    figure = Figure((12.6, (height + 90) / 100), layout="constrained")
    axes, course = figure.subplots(1, 2, width_ratios=(WIDTH, 410))
    shown = slice(None, None, -(len(detector.counts) // MAX_MARKS + 1))  # the worst on top
    z, x = detector.pixels[shown].T
    size = 36 if len(z) < 300 else 6
    dots = axes.scatter(x, z, size, detector.counts[shown], cmap="plasma_r", vmin=0, vmax=n_scans)
    axes.set(xlim=(-0.5, n_x - 0.5), ylim=(n_z - 0.5, -0.5), xlabel="column", ylabel="row")
    axes.locator_params(integer=True)
    ticks = np.unique(np.linspace(0, n_scans, 5).round())
    bar = figure.colorbar(dots, pad=0.02, ticks=ticks)
    bar.ax.set_title("scans", size=10)

    axes, numbers = course, np.arange(1, n_scans + 1)
    counts = [entry.result.n_repaired for entry in detector.entries]
    axes.plot(numbers, counts, ".", color=FAINT, label="bad in that scan")
    lasting = np.bincount(detector.first, minlength=n_scans).cumsum()
    axes.step(numbers, lasting, color=ALERT, where="mid", label="bad again and again")
    start, end = (datetime.fromtimestamp(detector.entries[i].taken) for i in (0, -1))
    axes.set(xlabel=f"scan, from {start:%d %b %H:%M} to {end:%d %b %H:%M}", ylabel="pixels")
    axes.set_ylim(0, 1.1 * max(*counts, *lasting, 1))
    axes.locator_params(integer=True)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderpad=0)
    figure.savefig(file := io.BytesIO(), format="png", dpi=100)
    return file.getvalue()
