"""A user's array, in the memory of the host or of a device."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any


def is_on_device(array: Array) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def to_host(array: Array) -> np.ndarray:
    return array.get() if is_on_device(array) else np.asarray(array)
