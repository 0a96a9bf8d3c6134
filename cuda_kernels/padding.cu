// Padding along x by a table of source columns, in which a negative entry means 0.
#include "common.cuh"

// One block a row.
extern "C" __global__ void pad_columns(Stack source, const int* columns, int n_padded,
                                       Stack padded) {
    const float* from = source.row(blockIdx.y, blockIdx.x);
    float* to = padded.row(blockIdx.y, blockIdx.x);
    for (int x = threadIdx.x; x < n_padded; x += blockDim.x)
        to[x] = columns[x] < 0 ? 0.0f : from[columns[x]];
}
