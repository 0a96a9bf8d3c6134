// One value for each column, as in nabu_rings/cpu/operations.py.
// The grid is (columns, runs of RUN angles, sinograms), unless a kernel says otherwise.
#include "common.cuh"

constexpr int RUN = 32;
constexpr int SMOOTHING = 10;

extern "C" __global__ void sum_runs(Stack sinos, int n_angles, int n_x, Stack partial) {
    int x = global_x() * WIDTH, start = blockIdx.y * RUN, z = blockIdx.z;
    if (x >= n_x) return;
    Columns total = {};
#pragma unroll 8
    for (int angle = start; angle < min(start + RUN, n_angles); angle++) {
        Columns values = load_columns(sinos.row(z, angle) + x);
#pragma unroll
        for (int c = 0; c < WIDTH; c++) total.at[c] += values.at[c];
    }
    store_columns(partial.row(z, blockIdx.y) + x, total);
}

// around[a .. a + SMOOTHING) are the angles in the running mean at angle a.
extern "C" __global__ void roughness_of_runs(Stack sinos, int n_angles, int n_x,
                                             const int* __restrict__ around, Stack partial) {
    int x = global_x(), start = blockIdx.y * RUN, z = blockIdx.z;
    if (x >= n_x) return;
    float values[RUN + SMOOTHING - 1], total = 0;
#pragma unroll
    for (int i = 0; i < RUN + SMOOTHING - 1; i++)
        values[i] = sinos.row(z, around[min(start + i, n_angles + SMOOTHING - 2)])[x];
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        float distance = 0;
#pragma unroll
        for (int j = 0; j < SMOOTHING; j++) distance += values[i + j] - values[i + SMOOTHING / 2];
        if (start + i < n_angles) total += fabsf(distance);
    }
    partial.row(z, blockIdx.y)[x] = total;
}

// The grid is (columns, sinograms). Flags the sinograms that held a non-finite value.
extern "C" __global__ void add_runs(Stack partial, int n_runs, int n_x, double scale,
                                    double* totals, unsigned char* skipped) {
    int x = global_x(), z = blockIdx.y;
    if (x >= n_x) return;
    double total = 0;
#pragma unroll 8
    for (int run = 0; run < n_runs; run++) total += partial.row(z, run)[x];
    total *= scale;
    bool finite = is_finite((float)total);
    totals[(long long)z * n_x + x] = finite ? total : 0.0;
    if (!finite) skipped[z] = 1;
}

// `target` may be `source`. A row_step of 0 in `stripes` gives every angle the same profile.
extern "C" __global__ void remove_stripes(Stack source, Stack target, int n_angles, int n_x,
                                          Stack stripes, int divide,
                                          const unsigned char* skipped) {
    constexpr int AT_ONCE = 8;
    int x = global_x() * WIDTH, z = blockIdx.z;
    if (x >= n_x || skipped[z]) return;
    int stop = min((int)(blockIdx.y + 1) * RUN, n_angles);
    for (int start = blockIdx.y * RUN; start < stop; start += AT_ONCE) {
        Columns values[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            values[i] = load_columns(source.row(z, min(start + i, stop - 1)) + x);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (start + i >= stop) break;
            Columns stripe = load_columns(stripes.row(z, start + i) + x);
#pragma unroll
            for (int c = 0; c < WIDTH; c++)
                values[i].at[c] = divide ? values[i].at[c] / stripe.at[c]
                                         : values[i].at[c] - stripe.at[c];
            store_columns(target.row(z, start + i) + x, values[i]);
        }
    }
}
