"""Memory limits: the one that the user types, and the default."""

import ctypes
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from .. import validation

DEFAULT_SHARE = 0.5
# For each version of control groups: the mount, and the files with the limit and the usage.
CGROUP_FILES = {
    "": ("", "memory.max", "memory.current"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes"),
}


def memory_limit(given: Any) -> int:
    """Return bytes, from a number or from a text such as ``"2GB"`` or ``"512 MiB"``."""
    if given is None:
        return int(DEFAULT_SHARE * free_memory())
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([kmgt])(i?))?b?", str(given).strip().lower())
    size = given if validation.is_number(given) else 0
    if match:
        number, prefix, is_binary = match.groups()
        size = float(number) * (1024 if is_binary else 1000) ** " kmgt".index(prefix or " ")
    if not (1000 if isinstance(given, str) else 1) <= size < 1e30:  # "4" lacks its unit
        validation.refuse("max_memory", "a size such as 2GB or 512MiB", given)
    return int(size)


def give_back() -> None:
    """Return freed memory to the system. glibc keeps it, so one stage would add to the next."""
    with suppress(AttributeError, OSError, TypeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def free_memory(root: Path = Path("/")) -> int:
    """Return the bytes that are free, within any limit of a container or a batch job."""
    free = psutil.virtual_memory().available
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        for name in CGROUP_FILES.keys() & controllers.split(","):
            mount, limit_file, usage_file = CGROUP_FILES[name]
            # The limit can be on any group above ours.
            for ancestor in (Path(group), *Path(group).parents):
                folder = root / "sys/fs/cgroup" / mount / ancestor.relative_to("/")
                with suppress(OSError, ValueError):  # no such group, or "max"
                    limit = int((folder / limit_file).read_text())
                    used = int((folder / usage_file).read_text()) - _file_cache(folder)
                    free = min(free, limit - max(0, used))
    return max(0, free)


def _file_cache(folder: Path) -> int:
    """Return the bytes of cached files. They count as used, but the kernel frees them on demand."""
    stat = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    names = ("active_file", "inactive_file")
    return sum(int(stat.get(f"total_{name}", stat.get(name, 0))) for name in names)
