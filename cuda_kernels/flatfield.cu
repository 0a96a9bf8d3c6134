// From a file's values to attenuation, and back. RAW is the type that was uploaded.
// The CPU versions are in cpu/flatfield.py.
#include "common.cuh"

#ifndef RAW
#define RAW float
#endif

constexpr float SMALLEST = 1e-37f, LARGEST = 1e37f, LARGEST_EXPONENT = 60.0f, NO_PHOTON = 1e-6f;

// NaN if the transmission has no logarithm.
__device__ inline float attenuation_of(float transmission) {
    bool is_valid = transmission >= SMALLEST && transmission <= LARGEST;
    return is_valid ? -logf(transmission) : __uint_as_float(0x7fc00000u);
}

// The result is positive and finite.
__device__ inline float intensity_of(float attenuation, float level) {
    float exponent = fminf(fmaxf(-attenuation, -LARGEST_EXPONENT), LARGEST_EXPONENT);
    return level * expf(exponent);
}

// One line of flats or darks, interpolated between two series. They are (series, z, x).
struct Between {
    const float *before, *after;
    float weight;

    __device__ Between(const float* series, int n_series, float at, int z, int n_z, int n_x) {
        int first = (int)at, second = first + 1 < n_series ? first + 1 : first;
        before = series + ((long long)first * n_z + z) * n_x;
        after = series + ((long long)second * n_z + z) * n_x;
        weight = at - first;
    }

    __device__ float operator[](int x) const { return before[x] + weight * (after[x] - before[x]); }
};

// The arguments of both passes over a slab. One block has one line.
#define SLAB                                                                                      \
    const RAW *raw, long long z_step, long long frame_step, const int *order, int n_used,         \
        const float *beams, int n_beams, const float *darks, int n_darks, const float *per_frame, \
        int n_eigen_flats, int is_intensity, Stack out, int n_x, unsigned long long *counts

#define LINE                                                      \
    int angle = blockIdx.x, z = blockIdx.y, n_z = gridDim.y;      \
    const RAW* source = raw + z * z_step + order[angle] * frame_step; \
    const float* own = per_frame + order[angle] * (3 + n_eigen_flats); \
    float* target = out.row(z, angle);                            \
    Between beam(beams, n_beams, own[0], z, n_z, n_x), dark(darks, n_darks, own[1], z, n_z, n_x); \
    int count = 0;

// Values with no logarithm become NaN, and are counted by detector row.
extern "C" __global__ void to_attenuation(SLAB, const float* eigen_flats) {
    LINE
    for (int x = threadIdx.x; x < n_x; x += blockDim.x) {
        float value = source[x];
        if (is_intensity) value = attenuation_of((value - dark[x]) / (beam[x] * own[2]));
        for (int k = 0; k < n_eigen_flats; k++)
            value += own[3 + k] * eigen_flats[((long long)k * n_z + z) * n_x + x];
        count += !is_finite(value);
        target[x] = value;
    }
    if (count && angle < n_used) atomicAdd(counts + z, (unsigned long long)count);
}

// Air comes out at `level`, or in the detector's counts if that is 0. Measured zeros are counted.
extern "C" __global__ void to_intensity(SLAB, float faint, float level) {
    LINE
    int is_lit = 0;
    for (int x = threadIdx.x; x < n_x; x += blockDim.x) is_lit |= !(source[x] <= dark[x]);
    is_lit = __syncthreads_or(is_lit);
    for (int x = threadIdx.x; x < n_x; x += blockDim.x) {
        float transmission = intensity_of(target[x], 1.0f), given = source[x];
        if (angle >= n_used) {  // a blank frame
            float value = target[x] == target[x] ? level * transmission : 0.0f;
            target[x] = level == 0 || given != given ? given : value;
            continue;
        }
        bool is_live = beam[x] > 0;
        bool is_kept =
            is_intensity && is_live && given <= dark[x] && (transmission <= faint || !is_lit);
        if (level != 0)
            target[x] = level * (is_kept ? NO_PHOTON : transmission);
        else
            target[x] = is_live && !is_kept ? transmission * (beam[x] * own[2]) + dark[x] : given;
        count += is_kept;
    }
    if (count) atomicAdd(counts + z, (unsigned long long)count);
}

// One block a line, in place.
extern "C" __global__ void take_log(Stack stack, int n_x, float level) {
    float* line = stack.row(blockIdx.y, blockIdx.x);
    for (int x = threadIdx.x; x < n_x; x += blockDim.x) line[x] = attenuation_of(line[x] / level);
}

// One block a line, in place.
extern "C" __global__ void to_transmission(Stack stack, int n_x, float level) {
    float* line = stack.row(blockIdx.y, blockIdx.x);
    for (int x = threadIdx.x; x < n_x; x += blockDim.x) line[x] = intensity_of(line[x], level);
}
