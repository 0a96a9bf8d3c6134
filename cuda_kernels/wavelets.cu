// The periodic wavelet transform that nabu_rings/cpu/wavelets.py defines, for filters of TAPS taps.
// Kernels run one block a row, on a grid of (rows, sinograms), unless they say otherwise.
#include "common.cuh"

// Passed by value, so that a tap is an operand of its multiplication and costs no load.
struct Filters {
    float low[TAPS], high[TAPS];
};

__device__ inline int modulo(int index, int period) { return (index % period + period) % period; }

// An odd length first repeats its last sample.
__device__ inline int wrapped(int index, int n) { return min(modulo(index, n + n % 2), n - 1); }

__device__ inline void analyse_line(const float* line, int n, const Filters& filters, float* low,
                                    float* high) {
    int period = n + n % 2;
    for (int k = threadIdx.x; 2 * k < n; k += blockDim.x) {
        int first = 2 * k + 1 - TAPS / 2;
        float values[TAPS], smooth = 0, detail = 0;
        if (first >= 0 && first + TAPS <= n) {
#pragma unroll
            for (int i = 0; i < TAPS; i++) values[i] = line[first + i];
        } else {
            int at = modulo(first, period);
#pragma unroll
            for (int i = 0; i < TAPS; i++) {
                values[i] = line[min(at, n - 1)];
                at = at + 1 == period ? 0 : at + 1;
            }
        }
#pragma unroll
        for (int i = 0; i < TAPS; i++) {
            smooth += filters.low[TAPS - 1 - i] * values[i];
            detail += filters.high[TAPS - 1 - i] * values[i];
        }
        low[k] = smooth;
        high[k] = detail;
    }
}

// Rebuilds samples `start` to `stop` of a line of n, into line[0] on. A null `low` means zeros.
__device__ inline void synthesise_line(const float* low, const float* high, int n,
                                       const Filters& filters, int start, int stop, float* line) {
    constexpr int HALF = TAPS / 2;
    int n_in = (n + 1) / 2;
    // Input `newest` and the HALF - 1 before it make two neighbouring samples.
    for (int newest = (start + HALF - 1) / 2 + threadIdx.x;; newest += blockDim.x) {
        int x = 2 * newest + 1 - HALF;
        if (x >= stop) return;
        float smooth[HALF], detail[HALF], even = 0, odd = 0;
        if (low && newest >= HALF - 1 && newest < n_in) {
#pragma unroll
            for (int i = 0; i < HALF; i++) smooth[i] = low[newest - i], detail[i] = high[newest - i];
        } else {
            int at = newest % n_in;
#pragma unroll
            for (int i = 0; i < HALF; i++) {
                smooth[i] = low ? low[at] : 0.0f;
                detail[i] = high[at];
                at = (at == 0 ? n_in : at) - 1;
            }
        }
#pragma unroll
        for (int i = 0; i < HALF; i++) {
            even += filters.low[2 * i] * smooth[i];
            even += filters.high[2 * i] * detail[i];
            odd += filters.low[2 * i + 1] * smooth[i];
            odd += filters.high[2 * i + 1] * detail[i];
        }
        if (x >= start) line[x - start] = even;
        if (x + 1 < stop) line[x + 1 - start] = odd;
    }
}

extern "C" __global__ void analyse_x(Stack rows, int n_x, Filters filters, Stack low, Stack high) {
    int row = blockIdx.x, z = blockIdx.y;
    analyse_line(rows.row(z, row), n_x, filters, low.row(z, row), high.row(z, row));
}

extern "C" __global__ void synthesise_x(Stack low, Stack high, int n_x, Filters filters, int start,
                                        int stop, Stack rows) {
    int row = blockIdx.x, z = blockIdx.y;
    synthesise_line(low.row(z, row), high.row(z, row), n_x, filters, start, stop, rows.row(z, row));
}

extern "C" __global__ void halve_angles(Stack sinos, int n_angles, int n_x, Filters filters,
                                        Stack low) {
    __shared__ int sources[TAPS];
    int k = blockIdx.x, z = blockIdx.y;
    for (int t = threadIdx.x; t < TAPS; t += blockDim.x)
        sources[t] = wrapped(2 * k + TAPS / 2 - t, n_angles);
    __syncthreads();
    for (int x = threadIdx.x; x < n_x; x += blockDim.x) {
        float total = 0;
#pragma unroll
        for (int t = 0; t < TAPS; t++) total += filters.low[t] * sinos.row(z, sources[t])[x];
        low.row(z, k)[x] = total;
    }
}

extern "C" __global__ void double_angles(Stack low, int n_low, int n_x, Filters filters,
                                         Stack sinos) {
    __shared__ int sources[TAPS / 2];
    int angle = blockIdx.x, z = blockIdx.y, shifted = angle + TAPS / 2 - 1;
    for (int i = threadIdx.x; i < TAPS / 2; i += blockDim.x)
        sources[i] = modulo(shifted / 2 - i, n_low);
    __syncthreads();
    for (int x = threadIdx.x; x < n_x; x += blockDim.x) {
        float total = 0;
#pragma unroll
        for (int i = 0; i < TAPS / 2; i++) {
            float tap = shifted % 2 ? filters.low[2 * i + 1] : filters.low[2 * i];
            total += tap * low.row(z, sources[i])[x];
        }
        sinos.row(z, angle)[x] = total;
    }
}

// The low-rank path takes its few rows through every level in one launch. The bands of all levels
// lie end to end in one row, finest first.

__device__ inline int width_at(int n_x, int level) { return ((n_x - 1ll) >> level) + 1; }

extern "C" __global__ void analyse_levels(Stack rows, int n_x, int levels, Filters filters,
                                          Stack smooth, Stack details) {
    int row = blockIdx.x, z = blockIdx.y;
    const float* line = rows.row(z, row);
    float *low = smooth.row(z, row), *high = details.row(z, row);
    for (int level = 0; level < levels; level++) {
        analyse_line(line, width_at(n_x, level), filters, low, high);
        line = low;
        low += width_at(n_x, level + 1);
        high += width_at(n_x, level + 1);
        __syncthreads();
    }
}

// Multiplies each level's details by its own matrix, RANK rows of the result a thread.
// The grid is (columns of all levels, n_rows / RANK, sinograms).
constexpr int RANK = 8;

struct alignas(16) Weights {
    float at[RANK];
};

extern "C" __global__ void mix_levels(Stack details, int n_rows, int n_x, int levels,
                                      const Weights* __restrict__ mixes, Stack mixed) {
    int x = global_x(), group = blockIdx.y, z = blockIdx.z, level = 0;
    for (int rest = x; level < levels && rest >= width_at(n_x, level + 1); level++)
        rest -= width_at(n_x, level + 1);
    if (level == levels) return;
    mixes += ((long long)level * gridDim.y + group) * n_rows;
    float totals[RANK] = {};
#pragma unroll 8
    for (int row = 0; row < n_rows; row++) {
        float value = details.row(z, row)[x];
        Weights weight = mixes[row];
#pragma unroll
        for (int j = 0; j < RANK; j++) totals[j] += weight.at[j] * value;
    }
#pragma unroll
    for (int j = 0; j < RANK; j++) mixed.row(z, RANK * group + j)[x] = totals[j];
}

// From the details alone. `smooth` is scratch, and `rows` gets columns `start` to `stop`.
extern "C" __global__ void synthesise_levels(Stack details, int n_x, int levels, Filters filters,
                                             Stack smooth, int start, int stop, Stack rows) {
    int row = blockIdx.x, z = blockIdx.y, offset = 0;
    for (int level = 1; level < levels; level++) offset += width_at(n_x, level);
    const float* low = nullptr;
    for (int level = levels - 1; level >= 0; level--) {
        int width = width_at(n_x, level);
        const float* high = details.row(z, row) + offset;
        offset -= width;
        float* line = level ? smooth.row(z, row) + offset : rows.row(z, row);
        synthesise_line(low, high, width, filters, level ? 0 : start, level ? width : stop, line);
        low = line;
        __syncthreads();
    }
}
