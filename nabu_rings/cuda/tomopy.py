"""The methods of `nabu_rings.methods.tomopy` on CUDA. Each runs the code of its CPU class."""

from ..methods.tomopy import detection3d, fw, ring, sf, ti, vo_variants
from .batched import CudaBatched
from .on_cuda import OnCuda


class CudaTomopyFwDeringer(OnCuda, fw.TomopyFwDeringer):
    self_check_options = ({"level": 4},)


class CudaTomopySfDeringer(CudaBatched, sf.TomopySfDeringer):
    pass


class CudaTomopyTiDeringer(CudaBatched, ti.TomopyTiDeringer):
    pass


class CudaTomopyFilteringDeringer(CudaBatched, vo_variants.TomopyFilteringDeringer):
    pass


class CudaTomopyFittingDeringer(CudaBatched, vo_variants.TomopyFittingDeringer):
    pass


class CudaTomopyInterpolationDeringer(CudaBatched, vo_variants.TomopyInterpolationDeringer):
    pass


class CudaTomopyRingDeringer(CudaBatched, ring.TomopyRingDeringer):
    pass


class CudaTomopyStripeWeights(OnCuda, detection3d.TomopyStripeWeights):
    pass


class CudaTomopyStripeMask(OnCuda, detection3d.TomopyStripeMask):
    pass
