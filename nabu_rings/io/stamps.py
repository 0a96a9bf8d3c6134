"""Telling from sizes and times whether files have changed, without reading them."""

import hashlib
import json
import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR
from typing import Any, TypeAlias

# The size and the time of change of each file, by its path. It is stored as JSON.
Stamps: TypeAlias = dict[str, list[int]]

# What file managers leave in the folders that they show.
LITTER = {".ds_store", ".directory", "thumbs.db", "desktop.ini", "@eadir"}


def is_litter(name: str) -> bool:
    return name.lower() in LITTER or name.startswith("._")


def stamps_of(places: Iterable[str | Path], base: Path) -> Stamps:
    """Stamp the files at and below `places`.

    Those below `base` are named from there on, so their stamps are the same after it has moved.
    """
    start = os.path.join(base, "")
    stamps: Stamps = {}
    for place in sorted(set(map(str, places))):
        with suppress(OSError):  # it is absent, or has just been renamed
            stat = os.stat(place)
            if S_ISDIR(stat.st_mode):
                stamps |= stamps_of(_files_below(place), base)
            else:
                stamps[place.removeprefix(start)] = [stat.st_size, stat.st_mtime_ns]
    return stamps


def hash_of(value: Any) -> str:
    """Hash stamps and options. What JSON cannot hold counts by its pickled bytes."""

    def as_text(item: Any) -> str:
        is_path = isinstance(item, Path)
        return str(item) if is_path else hashlib.sha256(pickle.dumps(item)).hexdigest()

    return hashlib.sha256(json.dumps(value, sort_keys=True, default=as_text).encode()).hexdigest()


def _files_below(top: str) -> Iterator[str]:
    for folder, children, names in os.walk(top):
        children[:] = [name for name in children if not is_litter(name)]
        yield from (os.path.join(folder, name) for name in names if not is_litter(name))
