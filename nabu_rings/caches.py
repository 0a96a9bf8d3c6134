"""Files that save time on later runs. Any of them may be missing or impossible to write."""

import os
import uuid
from pathlib import Path

from platformdirs import user_cache_dir

ENVIRONMENT_VARIABLE = "NABU_RINGS_CACHE_DIR"


def user_folder() -> Path:
    return Path(os.environ.get(ENVIRONMENT_VARIABLE) or user_cache_dir("nabu_rings", False))


def try_to_write(path: Path, content: bytes) -> bool:
    """Write a file so that no other process sees a part of it, and return whether that worked."""
    unfinished = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            unfinished.write_bytes(content)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError:
        return False
    return True
