// The kernels of `auto`'s fit, as in nabu_rings/cpu/auto_fit.py. Maps are contiguous (n, x, z).
// A thread makes one value, and neighbouring threads run along z. One launch serves all tiles.
#include "common.cuh"

__device__ inline long long thread_index() { return (long long)blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void along_x(long long count, int n_out, int n_in, int n_z,
                                   const int* __restrict__ starts, const int* __restrict__ columns,
                                   const float* __restrict__ weights,
                                   const float* __restrict__ maps, float* out) {
    long long i = thread_index(), line = i / n_z;
    if (i >= count) return;
    int x = line % n_out;
    const float* map = maps + line / n_out * n_in * n_z + i % n_z;
    float total = 0;
    for (int k = starts[x]; k < starts[x + 1]; k++)
        total = fmaf(weights[k], map[(long long)columns[k] * n_z], total);
    out[i] = total;
}

// `parts` is as in `Tables`, and each of the `matrices` has the shape (height, width).
extern "C" __global__ void along_z(long long count, int n_parts, int height, int width,
                                   const float* __restrict__ matrices,
                                   const int* __restrict__ parts, const float* __restrict__ maps,
                                   float* out) {
    long long i = thread_index();
    if (i >= count) return;
    const int *ends = parts + 4 * n_parts, *part = parts;
    int at = i % ends[1];
    for (; at >= part[5]; part += 4) matrices += height * width;
    int line = (at - part[1]) / part[3], z = (at - part[1]) % part[3];
    maps += i / ends[1] * ends[0] + part[0] + line * part[2];
    float total = 0;
    for (int k = 0; k < part[2]; k++) total = fmaf(maps[k], matrices[k * width + z], total);
    out[i] = total;
}

// Each `index` serves `n_shared` maps in a row.
extern "C" __global__ void take_x(long long count, int n_shared, int n_x, int n_z,
                                  const int* __restrict__ index, const float* __restrict__ maps,
                                  float* out) {
    long long i = thread_index(), line = i / n_z, map = line / n_x;
    if (i >= count) return;
    out[i] = maps[(map * n_x + index[map / n_shared * n_x + line % n_x]) * n_z + i % n_z];
}

// `values` and `regressor` are (n, bin, x, z), already in bands. `out` is (n, 4 + n_kept, x, z).
extern "C" __global__ void regress(long long count, int n_bins, int n_x, int n_z,
                                   const int* __restrict__ starts, const int* __restrict__ columns,
                                   const float* __restrict__ blur, const float* __restrict__ values,
                                   const float* __restrict__ regressor, float floor_factor,
                                   const float* __restrict__ cosines, int n_cosines, int n_kept,
                                   float* out) {
    long long i = thread_index(), plane = (long long)n_x * n_z, n = i / plane, at = i % plane;
    if (i >= count) return;
    int x = at / n_z, last = n_bins - 1;
    values += n * n_bins * plane;
    float weights[MAX_BINS], rests[MAX_BINS], lights[MAX_BINS], floor = 0;
    for (int b = 0; b < n_bins; b++) {
        float energy = MIN_DIVISOR;
        for (int k = starts[x]; k < starts[x + 1]; k++) {
            const float* near = values + (long long)columns[k] * n_z + at % n_z;
            float rise = near[b * plane] - near[(b ? b - 1 : 1) * plane];
            float fall = near[b * plane] - near[(b < last ? b + 1 : b - 1) * plane];
            energy += blur[k] * (rise * rise + fall * fall);
        }
        weights[b] = energy, rests[b] = values[b * plane + at], floor += 1 / energy;
        lights[b] = regressor ? regressor[(n * n_bins + b) * plane + at] : 0;
    }
    floor = floor_factor * n_bins / floor;
    float total = 0, mean = 0, centre = 0, spread = 0, slope = 0, power = 0;
    for (int b = 0; b < n_bins; b++) total += weights[b] = floor / (weights[b] + floor);
    for (int b = 0; b < n_bins; b++)
        weights[b] /= total, mean += weights[b] * rests[b], centre += weights[b] * lights[b];
    for (int b = 0; b < n_bins; b++) {
        lights[b] -= centre, rests[b] -= mean;
        spread += weights[b] * lights[b] * lights[b], slope += weights[b] * lights[b] * rests[b];
    }
    spread += 1e-6f * centre * centre + MIN_DIVISOR;
    slope /= spread;
    for (int b = 0; b < n_bins; b++) rests[b] = weights[b] * (rests[b] - slope * lights[b]);
    out += n * (4 + n_kept) * plane + at;
    for (int k = 0; k < n_cosines; k++) {
        float harmonic = 0;
        for (int b = 0; b < n_bins; b++) harmonic += cosines[k * n_bins + b] * rests[b];
        if (k < n_kept) out[(4 + k) * plane] = harmonic;
        else power += harmonic * harmonic;
    }
    out[0] = mean, out[plane] = slope, out[2 * plane] = spread, out[3 * plane] = power;
}

// A step of conjugate gradients is these three kernels. The grid is (parts of a map, maps).
// `sums` (2, map, part) holds the parts of the two inner products, so the result is repeatable.
struct Vectors {
    float *solution, *residual, *direction, *precision, *preconditioner, *product;
};

#define EACH_VALUE                                                                       \
    for (long long i = (long long)blockIdx.y * size + global_x(), end = (blockIdx.y + 1LL) * size; \
         i < end; i += gridDim.x * blockDim.x)

__device__ inline float* parts(float* sums, int which) {
    return sums + ((long long)which * gridDim.y + blockIdx.y) * gridDim.x;
}

__device__ inline float total(float* sums, int which) {
    float sum = 0;
    for (int k = 0; k < gridDim.x; k++) sum += parts(sums, which)[k];
    return sum;
}

extern "C" __global__ void cg_curvature(Vectors v, int size, float* sums) {
    float sum = 0;
    EACH_VALUE sum += v.direction[i] * (v.product[i] += v.precision[i] * v.direction[i]);
    sum = block_sum<BLOCK>(sum);
    if (threadIdx.x == 0) parts(sums, 0)[blockIdx.x] = sum;
}

extern "C" __global__ void cg_move(Vectors v, int size, float* sums, const float* error) {
    float length = error[blockIdx.y] / (total(sums, 0) + MIN_DIVISOR), sum = 0;
    EACH_VALUE {
        v.solution[i] += length * v.direction[i];
        float rest = v.residual[i] -= length * v.product[i];
        sum += rest * (v.preconditioner[i] * rest);
    }
    sum = block_sum<BLOCK>(sum);
    if (threadIdx.x == 0) parts(sums, 1)[blockIdx.x] = sum;
}

extern "C" __global__ void cg_turn(Vectors v, int size, float* sums, const float* error,
                                   float* new_error) {
    float next = total(sums, 1), kept = next / (error[blockIdx.y] + MIN_DIVISOR);
    EACH_VALUE v.direction[i] = v.preconditioner[i] * v.residual[i] + kept * v.direction[i];
    if (global_x() == 0) new_error[blockIdx.y] = next;
}
