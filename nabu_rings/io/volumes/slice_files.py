"""Slices that a library decodes one by one."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...threads import get_num_threads


@dataclass(frozen=True)
class SliceFiles:
    """`places` has each slice's file and its number in that file, which `decode` takes."""

    places: tuple[tuple[Path, int], ...]
    shape: tuple[int, int, int]
    dtype: np.dtype
    decode: Callable[[Path, int], np.ndarray]

    @property
    def compressed_chunk_shape(self) -> tuple[int, int]:
        return 1, self.shape[1]

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(path for path, _ in self.places))

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        def read_one(place: tuple[Path, int], target: np.ndarray) -> None:
            target[...] = self.decode(*place)[lines.start : lines.stop]

        with ThreadPoolExecutor(get_num_threads()) as pool:
            list(pool.map(read_one, self.places[images.start : images.stop], out))


def check_alike(facts: dict[Path, dict[str, object]]) -> None:
    """Raise an `InputError` if the files of a series differ in any of these facts."""
    first, expected = next(iter(facts.items()))
    for path, found in facts.items():
        for name in (name for name in found if found[name] != expected[name]):
            raise InputError(
                f"{path.parent} holds a mixed series: the {name} is {found[name]} in {path.name},"
                f" and {expected[name]} in {first.name}. Choose one series with a pattern in quotes"
            )
