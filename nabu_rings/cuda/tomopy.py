"""The methods of `nabu_rings.methods.tomopy` on CUDA. Each runs the code of its CPU class."""

from functools import cache
from typing import Any

from .on_cuda import OnCuda
from .vo import CudaVoDeringer


@cache
def cuda_class(cpu: type) -> Any:
    def plan_vo(self: OnCuda, **options: Any) -> CudaVoDeringer:
        return CudaVoDeringer(self.sinos_shape, **options, cuda_options=self.cuda_options)

    return type(f"Cuda{cpu.__name__}", (OnCuda, cpu), {"__module__": __name__, "_plan_vo": plan_vo})
