// Weighted sums of rows, as in nabu_rings/cpu/operations.py. The grid is (columns, segments, sinograms).
#include "common.cuh"

constexpr int RANK = 8;
constexpr int ROWS_AT_ONCE = 8;  // loads in flight for each thread

struct alignas(16) Weights {
    float at[RANK];
};

struct Bounds {
    int first, last, first_weights;
};

extern "C" __global__ void sum_rows(Stack rows, int n_x, const Bounds* __restrict__ bounds,
                                    const Weights* __restrict__ weights, Stack sums) {
    int x = global_x() * WIDTH, segment = blockIdx.y, z = blockIdx.z;
    if (x >= n_x) return;
    Bounds run = bounds[segment];
    weights += run.first_weights - run.first;
    Columns totals[RANK] = {};
    for (int start = run.first; start < run.last; start += ROWS_AT_ONCE) {
        Columns values[ROWS_AT_ONCE];
#pragma unroll
        for (int i = 0; i < ROWS_AT_ONCE; i++)
            values[i] = load_columns(rows.row(z, min(start + i, run.last - 1)) + x);
#pragma unroll
        for (int i = 0; i < ROWS_AT_ONCE; i++) {
            if (start + i >= run.last) break;
            Weights weight = weights[start + i];
#pragma unroll
            for (int j = 0; j < RANK; j++)
#pragma unroll
                for (int c = 0; c < WIDTH; c++) totals[j].at[c] += weight.at[j] * values[i].at[c];
        }
    }
#pragma unroll
    for (int j = 0; j < RANK; j++) store_columns(sums.row(z, RANK * segment + j) + x, totals[j]);
}

// `target` may be `source`.
extern "C" __global__ void subtract_rows(Stack source, Stack target, int n_x,
                                         const Bounds* __restrict__ bounds,
                                         const Weights* __restrict__ weights, Stack sums,
                                         const unsigned char* skipped) {
    int x = global_x() * WIDTH, segment = blockIdx.y, z = blockIdx.z;
    if (x >= n_x || skipped[z]) return;
    Bounds run = bounds[segment];
    weights += run.first_weights - run.first;
    Columns parts[RANK];
#pragma unroll
    for (int j = 0; j < RANK; j++) parts[j] = load_columns(sums.row(z, RANK * segment + j) + x);
    for (int start = run.first; start < run.last; start += ROWS_AT_ONCE) {
        Columns values[ROWS_AT_ONCE];
#pragma unroll
        for (int i = 0; i < ROWS_AT_ONCE; i++)
            values[i] = load_columns(source.row(z, min(start + i, run.last - 1)) + x);
#pragma unroll
        for (int i = 0; i < ROWS_AT_ONCE; i++) {
            if (start + i >= run.last) break;
            Weights weight = weights[start + i];
#pragma unroll
            for (int c = 0; c < WIDTH; c++) {
                float stripe = 0;
#pragma unroll
                for (int j = 0; j < RANK; j++) stripe += weight.at[j] * parts[j].at[c];
                values[i].at[c] -= stripe;
            }
            store_columns(target.row(z, start + i) + x, values[i]);
        }
    }
}
