"""Sliding medians of sorted data, ``ranked[z, x, rank]``, on the device."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..cpu.median import reflected
from ..cpu.networks import has_network, median_network
from ..methods.backend import Array
from .runtime import NULL, blocks, cp, launch

THREADS, WARP = 128, 32
RUN = 256  # ranks that one warp filters and sums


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
            grid = (blocks(n_x * n_ranks, THREADS), n_z)
            arguments = (ranked, n_x, n_ranks, *window, scales, result)
            launch("median.cu:bisect_median", grid, (THREADS,), *arguments)

    def apply_and_sum(self, ranked: Array, result: Array, ranks: tuple[int, int]) -> Array:
        """Filter `ranked`, and sum each column of it and of `result` over a range of ranks.

        Returns float64 ``(n_z, n_runs, n_x, 2)``. The runs are parts of the sums.
        """
        n_z, n_x, n_ranks = ranked.shape
        n_runs = blocks(n_ranks, RUN) if self.uses_network else 1
        sums = cp.empty((n_z, n_runs, n_x, 2), np.float64)
        if self.uses_network:
            macros = {"RUN": RUN, "WINDOW": self.width}
            self._run_network(
                "network_median_and_sums", RUN, ranked, result, *ranks, sums, **macros
            )
        else:
            self.apply(ranked, result)
            arguments = (ranked, result, n_ranks, *ranks, sums)
            launch("median.cu:sum_ranks", (n_z * n_x,), (THREADS,), *arguments)
        return sums

    def _run_network(
        self, name: str, ranks_per_warp: int, ranked: Array, *arguments: Any, **macros: Any
    ) -> None:
        n_z, n_x, n_ranks = ranked.shape
        grid = (blocks(n_ranks, ranks_per_warp), blocks(n_x, THREADS // WARP * self.tile), n_z)
        macros |= {"TILE": self.tile, "NETWORK": network_source(self.width)}
        arguments = (ranked, n_x, n_ranks, self.columns, *arguments)
        launch(f"median.cu:{name}", grid, (THREADS,), *arguments, **macros)


@lru_cache(maxsize=16)
def network_source(window: int) -> str:
    """Return the network as one line of CUDA statements."""
    network = median_network(window)
    statements = [f"float v{i} = IN({i});" for i in range(network.n_inputs)]
    statements += [f"float v{i} = f{kind}f(v{a}, v{b});" for i, kind, a, b in network.operations]
    statements += [f"OUT({i}, v{value});" for i, value in enumerate(network.outputs)]
    return " ".join(statements)
