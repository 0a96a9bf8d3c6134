"""Sorting and median networks: fixed lists of min and max operations, with no branches.

The median network follows A. Adams, "Fast median filters using separable sorting networks"
(2021). Neighbouring windows share most samples: sort the shared core once, keep only the ranks
that can still be a median, halve the tile, merge in the samples that each half adds, and repeat.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from .simd import HAS_AVX512, Code

# A network's size, and its time to compile, grow with its window. Wider windows use bisection.
WIDEST_NETWORK = 160
LARGEST_TILE = 16


class Network(NamedTuple):
    """A list of operations (result, "min" or "max", a, b) on numbered values, inputs first."""

    n_inputs: int
    operations: list[tuple[int, str, int, int]]
    outputs: list[int]


class _Builder:
    def __init__(self, n_inputs: int) -> None:
        self.n_inputs = n_inputs
        self.operations: list[tuple[int, str, int, int]] = []

    def exchange(self, a: int, b: int) -> list[int]:
        low = self.n_inputs + len(self.operations)
        self.operations += [(low, "min", a, b), (low + 1, "max", a, b)]
        return [low, low + 1]

    def merge(self, a: list[int], b: list[int]) -> list[int]:
        """Merge two sorted lists of any lengths, by Batcher's odd-even method."""
        if not a or not b:
            return a + b
        if len(a) == len(b) == 1:
            return self.exchange(a[0], b[0])
        even, odd = self.merge(a[::2], b[::2]), self.merge(a[1::2], b[1::2])
        n_pairs = min(len(odd), len(even) - 1)
        pairs = [value for i in range(n_pairs) for value in self.exchange(odd[i], even[i + 1])]
        return even[:1] + pairs + odd[n_pairs:] + even[n_pairs + 1 :]

    def sort(self, start: int, stop: int) -> list[int]:
        if stop - start < 2:
            return list(range(start, stop))
        middle = (start + stop) // 2
        return self.merge(self.sort(start, middle), self.sort(middle, stop))

    def clean(self, values: list[int], way: int = 1) -> list[int]:
        """Sort a bitonic list, whose length is a power of two. A `way` of -1 mirrors its halves."""
        if not (half := len(values) // 2):
            return values
        lows, highs = zip(*map(self.exchange, values[:half], values[half:][::way]), strict=True)
        return self.clean(list(lows)) + self.clean(list(highs[::way]))

    def finish(self, outputs: list[int]) -> Network:
        """Drop the operations that no output needs."""
        needed, kept = set(outputs), []
        for operation in reversed(self.operations):
            if operation[0] in needed:
                kept.append(operation)
                needed.update(operation[2:])
        return Network(self.n_inputs, kept[::-1], outputs)


def sorting_network(n: int) -> Network:
    builder = _Builder(n)
    return builder.finish(builder.sort(0, n))


def bitonic_network(n: int, mirrored: bool = True) -> Network:
    """Return ``log2(n)`` stages of a bitonic merge. The first stages of a merge are `mirrored`."""
    builder = _Builder(n)
    return builder.finish(builder.clean(list(range(n)), way=-1 if mirrored else 1))


def has_network(window: tuple[int, int]) -> bool:
    """Return whether a network finds the median of a window of (ranks, columns)."""
    return window[0] == 1 and window[1] <= WIDEST_NETWORK


@lru_cache(maxsize=16)
def median_network(window: int) -> Network:
    """Return the network for the medians of a tile of adjacent windows.

    An even window gives the upper of its two middle values, as in SciPy.
    """
    tile = min(LARGEST_TILE, 2 ** ((window + 1) // 2).bit_length() // 2)
    builder = _Builder(window + tile - 1)

    def medians(candidates: list[int], first: int) -> list[int]:
        size, half = len(candidates), len(candidates) // 2
        if size == 1:
            return candidates
        left = builder.sort(first + half - 1, first + size - 1)
        outputs = medians(builder.merge(candidates, left)[half:size], first)
        right = builder.sort(first + window, first + window + half)
        return outputs + medians(builder.merge(candidates, right)[half:size], first + half)

    core = builder.sort(tile - 1, window)
    return builder.finish(medians(core[window // 2 - tile + 1 : window // 2 + 1], 0))


def run_network(code: Code, network: Network, read: Callable[[int], Any]) -> list[Any]:
    """Run `network` on vectors of integers. ``read(i)`` gives input ``i`` when it is needed."""
    known: dict[int, Any] = {}
    minima: dict[tuple[int, int], Any] = {}

    def value(index: int) -> Any:
        return known[index] if index in known else known.setdefault(index, read(index))

    for result, kind, a, b in network.operations:
        if HAS_AVX512 and kind == "max" and (a, b) in minima:
            # One instruction too, but more of the processor's ports can run it.
            known[result] = code.xor(code.xor(value(a), value(b)), minima[a, b])
        else:
            known[result] = code.llvm(f"llvm.s{kind}.{{}}", value(a), value(b))
        if kind == "min":
            minima[a, b] = known[result]
    return [value(output) for output in network.outputs]
