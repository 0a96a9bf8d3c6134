"""tomopy's form of Münch's filter on CUDA: the same products, with their factors on the device."""

from typing import Any

from ..methods.tomopy_fw import AnglePlan, TomopyFwDeringer
from .backend import CudaBackend
from .runtime import cp


class CudaTomopyFwDeringer(TomopyFwDeringer):
    """`TomopyFwDeringer` on a GPU."""

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        level: int = 1,
        wname: str = "db5",
        sigma: float = 2,
        pad: bool = True,
        cuda_options: dict[str, Any] | None = None,
    ) -> None:
        backend = CudaBackend(cuda_options)
        super().__init__(sinos_shape, level, wname, sigma, pad)
        self.backend = backend
        with backend.activate():
            self.plan = AnglePlan(*map(cp.asarray, self.plan))
            self.analysis_taps = cp.asarray(self.analysis_taps)
            self.synthesis_taps = cp.asarray(self.synthesis_taps)
            self.analysed = list(map(cp.asarray, self.analysed))
            self.synthesised = list(map(cp.asarray, self.synthesised))
