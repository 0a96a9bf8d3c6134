"""OME-Zarr: its metadata, and the smaller copies of an image that viewers show."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from .stacks import cut
from .units import METRES, factor

VERSION = "0.5"


@dataclass(frozen=True)
class Pyramid:
    """An image's arrays from the largest down, the names of its axes, and its pixel size in m."""

    levels: list[str]
    axis_names: list[str]
    pixel_size: float | None


def find_pyramids(name: str, attributes: dict[str, Any]) -> list[Pyramid]:
    """Read the images that the group `name` describes, in any version from 0.1 to 0.5."""
    pyramids = []
    for image in attributes.get("ome", attributes).get("multiscales", []):
        axes = [a if isinstance(a, dict) else {"name": a} for a in image.get("axes", "tczyx")]
        steps = [
            *image["datasets"][0].get("coordinateTransformations", []),
            *image.get("coordinateTransformations", []),
        ]
        scales = [step["scale"][-1] for step in steps if "scale" in step]
        unit = factor(axes[-1].get("unit") or "", METRES)
        levels = [f"{name}/{level['path'].strip('/')}" for level in image["datasets"]]
        size = float(np.prod(scales)) * unit if unit and scales else None
        pyramids.append(Pyramid(levels, [axis["name"] for axis in axes], size))
    return pyramids


def describe(axis_names: str, n_levels: int, pixel_sizes: list[float | None]) -> dict[str, Any]:
    """Return the attributes of an image whose levels halve the last two axes.

    `pixel_sizes` has metres, or None, for each axis.
    """
    axes = [
        {"name": name, "type": "space"} | ({"unit": "micrometer"} if size else {})
        for name, size in zip(axis_names, pixel_sizes, strict=True)
    ]
    sizes = np.array([1e6 * size if size else 1.0 for size in pixel_sizes])
    datasets = []
    for level in range(n_levels):
        scale = sizes * np.array([1, 2**level, 2**level])[-len(sizes) :]
        steps = [
            {"type": "scale", "scale": scale.tolist()},
            {"type": "translation", "translation": ((scale - sizes) / 2).tolist()},
        ]
        datasets.append({"path": str(level), "coordinateTransformations": steps})
    image = {"name": "corrected", "type": "mean", "axes": axes, "datasets": datasets}
    return {"ome": {"version": VERSION, "multiscales": [image]}}


def fill_levels(arrays: list[Any]) -> None:
    """Fill each array after the first with the means of blocks of the one before it."""
    for larger, smaller in itertools.pairwise(arrays):
        edges = list(map(_block_edges, larger.shape, smaller.shape))
        grid = map(cut, map(range, smaller.shape), smaller.shards or smaller.chunks)
        for parts in itertools.product(*grid):
            own = [e[part.start : part.stop + 1] for e, part in zip(edges, parts, strict=True)]
            values = larger[tuple(slice(int(e[0]), int(e[-1])) for e in own)]
            for axis, e in enumerate(own):
                if e[-1] - e[0] >= len(e):
                    counts = np.diff(e).reshape(-1, *[1] * (values.ndim - axis - 1))
                    values = np.add.reduceat(values, e[:-1] - e[0], axis, np.float32)
                    values /= counts
            values = values if smaller.dtype.kind == "f" else np.rint(values)
            smaller[tuple(slice(part.start, part.stop) for part in parts)] = values


def _block_edges(n_large: int, n_small: int) -> np.ndarray:
    """Return where the blocks start and end along an axis. The last may be short, or left out."""
    for size in (n_large // n_small, -(-n_large // n_small)):
        if size and n_small in (n_large // size, -(-n_large // size)):
            return np.minimum(np.arange(n_small + 1) * size, n_large)
    return np.arange(n_small + 1) * n_large // n_small
