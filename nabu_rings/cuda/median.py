"""Sliding medians of sorted data, ``ranked[z, x, rank]``, on the device."""

from functools import lru_cache

from ..cpu.networks import has_network, median_network
from ..methods.backend import Array
from ..methods.padding import reflected
from .runtime import blocks, cp, launch

NETWORK_BLOCK = (32, 4)  # ranks, and neighbouring tiles, which share most of their loads
THREADS = 128


class SlidingMedian:
    """A median over ``window = (ranks, columns)``, with the edges reflected."""

    def __init__(self, window: tuple[int, int], n_x: int, n_ranks: int) -> None:
        self.height, self.width = window
        # A single profile has no ranks to fill a warp with.
        self.uses_network = has_network(window) and n_ranks > 1
        self.tile = len(median_network(self.width).outputs) if self.uses_network else 1
        self.columns = cp.asarray(reflected(n_x, self.width, extra=self.tile))
        self.rows = cp.asarray(reflected(n_ranks, self.height))

    def apply(self, ranked: Array, result: Array) -> None:
        n_z, n_x, n_ranks = ranked.shape
        if self.uses_network:
            launch(
                "median.cu:network_median",
                (blocks(n_ranks, NETWORK_BLOCK[0]), blocks(n_x, NETWORK_BLOCK[1] * self.tile), n_z),
                NETWORK_BLOCK,
                *(ranked, n_x, n_ranks, self.columns, result),
                TILE=self.tile,
                NETWORK=network_source(self.width),
            )
        else:
            window = (self.rows, self.height, self.columns, self.width)
            grid = (blocks(n_x * n_ranks, THREADS), n_z)
            launch(
                "median.cu:bisect_median", grid, (THREADS,), ranked, n_x, n_ranks, *window, result
            )


@lru_cache(maxsize=16)
def network_source(window: int) -> str:
    """The network as one line of CUDA statements."""
    network = median_network(window)
    statements = [f"float v{i} = IN({i});" for i in range(network.n_inputs)]
    statements += [f"float v{i} = f{kind}f(v{a}, v{b});" for i, kind, a, b in network.operations]
    statements += [f"OUT({i}, v{value});" for i, value in enumerate(network.outputs)]
    return " ".join(statements)
