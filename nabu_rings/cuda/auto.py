"""The method with nothing to tune, on CUDA."""

from typing import Any

from ..methods.auto import AutoDeringer
from .auto_operations import CudaOperations
from .backend import CudaBackend


class CudaAutoDeringer(AutoDeringer):
    """`AutoDeringer` on a GPU. The maps of what it did are on the host.

    Parameters
    ----------
    cuda_options
        ``device_id`` and ``stream``. By default, the current device and the caller's stream.
    """

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        angles: Any = None,
        data_kind: str = "auto",
        cuda_options: dict[str, Any] | None = None,
    ) -> None:
        backend = CudaBackend(cuda_options)
        super().__init__(sinos_shape, angles, data_kind)
        self.backend, self._ops = backend, CudaOperations()
