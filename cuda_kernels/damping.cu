// Munch's damping: scales each spectrum along the angles by the share that the filter removes.
#include "common.cuh"

// One block a spectrum. `scale` is the inverse FFT's normalisation.
extern "C" __global__ void keep_removed_share(float2* spectra, int n_frequencies,
                                              const float* shares, float scale) {
    spectra += (long long)blockIdx.x * n_frequencies;
    for (int k = threadIdx.x; k < n_frequencies; k += blockDim.x) {
        float2 value = spectra[k];
        float share = shares[k] * scale;
        spectra[k] = make_float2(value.x * share, value.y * share);
    }
}
