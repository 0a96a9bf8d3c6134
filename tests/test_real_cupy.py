"""Every CUDA class against the real CuPy package: on a GPU, or with ``make real-cupy``."""

import pkgutil
from importlib import import_module

import numpy as np
import pytest

from nabu_rings import Deringer, cuda, remove_rings, tomopy
from nabu_rings.cuda import self_check
from nabu_rings.pipeline import backends

from .synthetic import distance, striped_sinograms

pytestmark = [
    pytest.mark.skipif(not cuda.can_use_cuda_deringer(), reason="run by `make real-cupy`"),
    pytest.mark.filterwarnings("error::DeprecationWarning"),
]


def is_ours(cls):
    return cls.__module__.startswith("nabu_rings.cuda.")


def cuda_classes(base=Deringer):
    """Return the CUDA classes that are not mixins."""
    found = {leaf for child in base.__subclasses__() for leaf in cuda_classes(child)}
    return found or set(filter(is_ours, [base]))


for module in pkgutil.walk_packages(cuda.__path__, "nabu_rings.cuda."):
    import_module(module.name)
for module in (tomopy.detection3d, tomopy.fw, tomopy.profiles, tomopy.ring, tomopy.vo_variants):
    for name, cls in vars(module).items():
        is_own = isinstance(cls, type) and cls.__module__ == module.__name__
        if is_own and issubclass(cls, Deringer) and not name.startswith("_"):
            tomopy.cuda_class(cls)
CLASSES = {cls.__name__: cls for cls in cuda_classes()}


def test_the_public_classes_are_among_those_found():
    assert {"CudaTomopyRing", "CudaTomopyFw", "CudaTomopyStripeMask"} < CLASSES.keys()
    assert {name for name in cuda.__all__ if name.startswith("Cuda")} < CLASSES.keys()


@pytest.mark.parametrize("name", sorted(CLASSES))
def test_a_class_gives_the_values_of_the_cpu(self_checked, name):
    cpu = next(cls for cls in CLASSES[name].__mro__ if not is_ours(cls))
    difference, failure = self_check.verdict(self_check.method_check(cpu, CLASSES[name]), 0)
    assert failure is None and difference < self_check.TOLERANCE


def test_the_flat_field_gives_the_values_of_the_cpu(self_checked):
    assert backends.why_not_on(0, None, for_files=True) is None


def test_a_stream_a_foreign_array_and_integers(cupy):
    class Foreign:
        def __init__(self, array):
            self.shape, self.__cuda_array_interface__ = array.shape, array.__cuda_array_interface__

    counts = (1000 * striped_sinograms((3, 24, 41))).astype(np.uint16)
    expected = remove_rings(counts, "titarenko", backend="cpu", out=counts.copy())
    memory, options = cupy.asarray(counts), {"stream": cupy.cuda.Stream(non_blocking=True)}
    remove_rings(Foreign(memory), "titarenko", out=Foreign(memory), cuda_options=options)
    assert distance(memory.get(), expected) < 1e-4 < distance(counts, expected)
