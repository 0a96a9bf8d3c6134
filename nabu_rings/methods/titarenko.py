"""The regularisation method of Titarenko et al. (2010)."""

import numpy as np

from . import options
from .batched import ProfileDeringer
from .padding import line_filter

PADDING_MODES = ("symmetric", "wrap")


class TitarenkoDeringer(ProfileDeringer):
    """Add to each column a small offset that makes the sinogram smooth along x.

    With ``m`` the mean over the angles, the offsets ``q`` minimise
    ``sum(diff(m + q)**2) + alpha * sum(q**2)``.

    Parameters
    ----------
    sinos_shape
        ``(n_angles, n_x)`` or ``(n_z, n_angles, n_x)``.
    alpha
        Stripes up to about ``1 / sqrt(alpha)`` pixels wide are removed.
    beta
        The same strength as httomolibgpu and tomocupy give it, between 0 and 1. It replaces `alpha`
        by ``4 * beta**2 / (1 - beta**2)``.
    padding_mode
        ``"symmetric"`` solves the paper's problem. With ``"wrap"`` the two edges are neighbours.

    References
    ----------
    S. Titarenko, P. J. Withers and A. Yagola, "An analytical formula for ring artefact suppression
    in X-ray tomography", Applied Mathematics Letters 23(12), 1489-1495 (2010).

    Examples
    --------
    >>> sinos = np.ones((4, 180, 256), np.float32)
    >>> sinos[..., 100] += 0.1
    >>> bool(abs(TitarenkoDeringer(sinos.shape).remove_rings(sinos) - 1).max() < 0.01)
    True
    """

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        alpha: float = 0.0005,
        beta: float | None = None,
        padding_mode: str = "symmetric",
    ) -> None:
        super().__init__(sinos_shape)
        self.alpha = options.positive("alpha", alpha)
        if beta is not None:
            if not (options.is_number(beta) and 0 < beta < 1):
                options.refuse("beta", "None or a number above 0 and below 1", beta)
            self.alpha = 4 * beta**2 / (1 - beta**2)
        self.padding_mode = options.one_of("padding_mode", padding_mode, PADDING_MODES)
        # On a line followed by its mirror image, the problem is diagonal in Fourier space.
        added = self.n_x if self.padding_mode == "symmetric" else 0
        roughness = 4 * np.sin(np.pi * np.fft.rfftfreq(self.n_x + added)) ** 2
        removed = roughness / (roughness + self.alpha)
        self.band = line_filter(self.n_x, (0, added), self.padding_mode, removed)
