"""The methods of `nabu_rings.methods.tomopy` on CUDA. Each runs the code of its CPU class."""

from ..methods.tomopy.detection3d import TomopyStripeMask, TomopyStripeWeights
from ..methods.tomopy.filtering import TomopyFilteringDeringer
from ..methods.tomopy.fitting import TomopyFittingDeringer
from ..methods.tomopy.fw import TomopyFwDeringer
from ..methods.tomopy.interpolation import TomopyInterpolationDeringer
from ..methods.tomopy.ring import TomopyRingDeringer
from ..methods.tomopy.sf import TomopySfDeringer
from ..methods.tomopy.ti import TomopyTiDeringer
from .batched import CudaBatched
from .on_cuda import OnCuda


class CudaTomopyFwDeringer(OnCuda, TomopyFwDeringer):
    self_check_options = ({"level": 4},)


class CudaTomopySfDeringer(CudaBatched, TomopySfDeringer):
    pass


class CudaTomopyTiDeringer(CudaBatched, TomopyTiDeringer):
    pass


class CudaTomopyFilteringDeringer(CudaBatched, TomopyFilteringDeringer):
    pass


class CudaTomopyFittingDeringer(CudaBatched, TomopyFittingDeringer):
    pass


class CudaTomopyInterpolationDeringer(CudaBatched, TomopyInterpolationDeringer):
    pass


class CudaTomopyRingDeringer(CudaBatched, TomopyRingDeringer):
    pass


class CudaTomopyStripeWeights(OnCuda, TomopyStripeWeights):
    pass


class CudaTomopyStripeMask(OnCuda, TomopyStripeMask):
    pass
