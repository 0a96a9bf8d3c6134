"""Sorted data on the device, ``ranked[z, x, rank]``: sorting, unsorting and sliding medians."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..cpu.median import reflected
from ..cpu.networks import has_network, median_network
from ..methods.backend import Array
from .runtime import NULL, blocks, cp, empty, largest_shared_bytes, launch

WARP = 32
MAX_THREADS = 1024
# Values for each thread. With more, a longer line fits in one block, but fewer blocks run at once.
USUAL_ITEMS, MAX_ITEMS = 15, 21
BYTES_AN_ITEM = 6  # in shared memory: a key, and where it came from
THREADS, MEDIAN_THREADS = 256, 128
RUN = 256  # ranks that one warp filters and sums


def index_macro(order: Array) -> str:
    return "unsigned short" if order.dtype == np.uint16 else "unsigned"


def sort_lines(lines: Array, sources: Array = NULL) -> tuple[Array, Array]:
    """Return the sorted lines, and each value's old index. Equal values keep their order.

    Where ``sources[z, line]`` are two other lines, the line is first interpolated between them.
    """
    n_z, n_lines, n = lines.shape
    items = _items_for(n)
    most_warps = min(MAX_THREADS, (largest_shared_bytes() - 4) // (BYTES_AN_ITEM * items)) // WARP
    threads = WARP * min(blocks(n, WARP * items), most_warps)
    run = threads * items

    ranked = empty(*lines.shape)
    order = cp.empty(lines.shape, np.uint16 if n <= 2**16 else np.uint32)
    macros: dict[str, Any] = {"ITEMS": items, "INDEX": index_macro(order)}
    grid, shared = (n_lines, blocks(n, run), n_z), BYTES_AN_ITEM * run + 4
    arguments = (lines, n, sources, ranked, order)
    launch("sort.cu:sort_runs", grid, (threads,), *arguments, shared_bytes=shared, **macros)
    while run < n:
        merged = cp.empty_like(ranked), cp.empty_like(order)
        grid = (n_lines, blocks(n, THREADS), n_z)
        launch("sort.cu:merge_runs", grid, (THREADS,), ranked, order, n, run, *merged, **macros)
        (ranked, order), run = merged, 2 * run
    return ranked, order


def unsort_lines(ranked: Array, order: Array, lines: Array) -> None:
    n_z, n_lines, n = ranked.shape
    staged = 4 * n <= largest_shared_bytes()
    grid, block = (n_z * n_lines,), (min(MAX_THREADS, WARP * blocks(n, 8 * WARP)),)
    given: Any = {
        "ITEMS": _items_for(n),
        "INDEX": index_macro(order),
        "shared_bytes": 4 * n * staged,
    }
    launch("sort.cu:unsort", grid, block, ranked, order, n, staged, lines, **given)


def _items_for(n: int) -> int:
    return USUAL_ITEMS if n <= USUAL_ITEMS * MAX_THREADS else MAX_ITEMS


class SlidingMedian:
    """A median over ``window = (ranks, columns)``, with the edges reflected."""

    def __init__(self, window: tuple[int, int], n_x: int, n_ranks: int) -> None:
        self.height, self.width = window
        # A single profile has no ranks to fill a warp with.
        self.uses_network = has_network(window) and n_ranks > 1
        self.tile = len(median_network(self.width).outputs) if self.uses_network else 1
        self.columns = cp.asarray(reflected(n_x, self.width, extra=self.tile))
        self.rows = cp.asarray(reflected(n_ranks, self.height))

    def apply(self, ranked: Array, result: Array, scales: Array = NULL) -> None:
        """Filter `ranked`, times the float32 `scales` of shape ``(n_z, n_x)`` if they are given."""
        n_z, n_x, n_ranks = ranked.shape
        if self.uses_network:
            self._run_network("network_median", WARP, ranked, scales, result)
        else:
            window = (self.rows, self.height, self.columns, self.width)
            grid = (blocks(n_x * n_ranks, MEDIAN_THREADS), n_z)
            arguments = (ranked, n_x, n_ranks, *window, scales, result)
            launch("median.cu:bisect_median", grid, (MEDIAN_THREADS,), *arguments)

    def apply_and_sum(self, ranked: Array, result: Array, ranks: tuple[int, int]) -> Array:
        """Filter `ranked`, and sum each column of it and of `result` over a range of ranks.

        Returns float64 ``(n_z, n_runs, n_x, 2)``. The runs are parts of the sums.
        """
        n_z, n_x, n_ranks = ranked.shape
        n_runs = blocks(n_ranks, RUN) if self.uses_network else 1
        sums = cp.empty((n_z, n_runs, n_x, 2), np.float64)
        if self.uses_network:
            arguments, macros = (result, *ranks, sums), {"RUN": RUN, "WINDOW": self.width}
            self._run_network("network_median_and_sums", RUN, ranked, *arguments, **macros)
        else:
            self.apply(ranked, result)
            given = (ranked, result, n_ranks, *ranks, sums)
            launch("median.cu:sum_ranks", (n_z * n_x,), (MEDIAN_THREADS,), *given)
        return sums

    def _run_network(
        self, name: str, per_warp: int, ranked: Array, *arguments: Any, **macros: Any
    ) -> None:
        n_z, n_x, n_ranks = ranked.shape
        grid = blocks(n_ranks, per_warp), blocks(n_x, MEDIAN_THREADS // WARP * self.tile), n_z
        macros |= {"TILE": self.tile, "NETWORK": network_source(self.width)}
        arguments = (ranked, n_x, n_ranks, self.columns, *arguments)
        launch(f"median.cu:{name}", grid, (MEDIAN_THREADS,), *arguments, **macros)


@lru_cache(maxsize=16)
def network_source(window: int) -> str:
    """Return the network as one line of CUDA statements."""
    network = median_network(window)
    statements = [f"float v{i} = IN({i});" for i in range(network.n_inputs)]
    statements += [f"float v{i} = f{kind}f(v{a}, v{b});" for i, kind, a, b in network.operations]
    statements += [f"OUT({i}, v{value});" for i, value in enumerate(network.outputs)]
    return " ".join(statements)
