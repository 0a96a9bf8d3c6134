// The passes of `auto` over the full data, as in nabu_rings/cpu/auto_passes.py.
// A thread takes one column. The grid is (columns, outputs, sinograms), unless a kernel says otherwise.
#include "common.cuh"

__device__ inline float* output_line(float* out, int n_x) {
    return out + ((long long)blockIdx.z * gridDim.y + blockIdx.y) * n_x;
}

// One step past an end stands for the end frame's second nearest.
__device__ inline int within_scan(int i, int n_angles) {
    return i < 0 ? 2 : i < n_angles ? i : i - 3;
}

extern "C" __global__ void combine_frames(Stack rows, int n_x, const int* __restrict__ starts,
                                          const int* __restrict__ frames,
                                          const float* __restrict__ weights, float* out) {
    int x = global_x();
    if (x >= n_x) return;
    float total = 0;
#pragma unroll 8
    for (int i = starts[blockIdx.y]; i < starts[blockIdx.y + 1]; i++)
        total += weights[i] * rows.row(blockIdx.z, frames[i])[x];
    output_line(out, n_x)[x] = total;
}

extern "C" __global__ void bin_frames(Stack rows, int n_angles, int n_x,
                                      const int* __restrict__ order, const int* __restrict__ edges,
                                      const float* __restrict__ slack, float* out) {
    int x = global_x(), z = blockIdx.z, first = edges[blockIdx.y], stop = edges[blockIdx.y + 1];
    if (x >= n_x) return;
    auto at = [&](int i) { return rows.row(z, order[within_scan(i, n_angles)])[x]; };
    float room = slack[(long long)z * n_x + x], before = at(first - 1), value = at(first), total = 0;
#pragma unroll 8
    for (int i = first; i < stop; i++) {
        float after = at(i + 1);
        total += fminf(fmaxf(value, fminf(before, after) - room), fmaxf(before, after) + room);
        before = value, value = after;
    }
    output_line(out, n_x)[x] = total / (stop - first);
}

extern "C" __global__ void bin_roughness(Stack rows, int n_angles, int n_x,
                                         const int* __restrict__ order,
                                         const int* __restrict__ edges, float* out) {
    int x = global_x(), z = blockIdx.z, first = edges[blockIdx.y], stop = edges[blockIdx.y + 1];
    if (x >= n_x) return;
    auto at = [&](int i) { return rows.row(z, order[within_scan(i, n_angles)])[x]; };
    float before = at(first - 1), value = at(first), total = 0;
#pragma unroll 8
    for (int i = first; i < stop; i++) {
        float after = at(i + 1);
        total += sqrtf(fabsf((before - value) + (after - value)));
        before = value, value = after;
    }
    output_line(out, n_x)[x] = total / (stop - first);
}

// The grid is (pixels, angles).
extern "C" __global__ void predict_pixels(Stack rows, int n_angles, const int* __restrict__ z,
                                          const int* __restrict__ x,
                                          const float* __restrict__ weights, int n_neighbours,
                                          float* out) {
    int angle = blockIdx.y * blockDim.x + threadIdx.x;
    if (angle >= n_angles) return;
    float total = 0;
    for (int k = blockIdx.x * n_neighbours; k < (blockIdx.x + 1) * n_neighbours; k++)
        total += weights[k] * rows.row(z[k], angle)[x[k]];
    out[(long long)blockIdx.x * n_angles + angle] = total;
}

// The grid is (columns, runs of angles, sinograms). The basis has TERMS columns.
extern "C" __global__ void subtract_stripes(Stack rows, int n_angles, int n_x,
                                            const float* __restrict__ basis,
                                            const float* __restrict__ stripes, int run) {
    constexpr int AT_ONCE = 8;  // loads in flight for each thread
    int x = global_x(), z = blockIdx.z, stop = min((int)(blockIdx.y + 1) * run, n_angles);
    if (x >= n_x) return;
    float terms[TERMS];
#pragma unroll
    for (int k = 0; k < TERMS; k++) terms[k] = stripes[((long long)z * TERMS + k) * n_x + x];
    for (int start = blockIdx.y * run; start < stop; start += AT_ONCE) {
        float values[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) values[i] = rows.row(z, min(start + i, stop - 1))[x];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (start + i >= stop) break;
            float stripe = 0;
#pragma unroll
            for (int k = 0; k < TERMS; k++) stripe += basis[(start + i) * TERMS + k] * terms[k];
            rows.row(z, start + i)[x] = values[i] - stripe;
        }
    }
}
