// Sliding medians of sorted data, ranked[z][x][rank], as in nabu_rings/cpu/median.py.
// columns[x .. x + width) is the window at x, and rows[rank .. rank + height) that at a rank.
#include "common.cuh"

#ifdef NETWORK
// NETWORK is the generated list of min and max operations for TILE medians, from IN(i) to OUT(i).
// A thread does one tile at one rank. The grid is (ranks, tiles, sinograms).
extern "C" __global__ void network_median(const float* __restrict__ ranked, int n_x, int n_ranks,
                                          const int* __restrict__ columns,
                                          float* __restrict__ result) {
    int rank = global_x(), x = (blockIdx.y * blockDim.y + threadIdx.y) * TILE;
    if (rank >= n_ranks || x >= n_x) return;
    long long offset = (long long)blockIdx.z * n_x * n_ranks + rank;
    ranked += offset, result += offset + x * n_ranks, columns += x;
#define IN(i) ranked[columns[i] * n_ranks]
#define OUT(i, value) \
    if (x + i < n_x) result[i * n_ranks] = value
    NETWORK
}
#endif

// Any window: narrow a range, counting the values in its lower half. The grid is (pixels, sinograms).
extern "C" __global__ void bisect_median(const float* __restrict__ ranked, int n_x, int n_ranks,
                                         const int* __restrict__ rows, int height,
                                         const int* __restrict__ columns, int width,
                                         float* __restrict__ result) {
    int pixel = global_x();
    if (pixel >= n_x * n_ranks) return;
    long long offset = (long long)blockIdx.y * n_x * n_ranks;
    ranked += offset, columns += pixel / n_ranks, rows += pixel % n_ranks;

    auto for_each_key = [&](auto visit) {
        for (int dy = 0; dy < height; dy++) {
            const float* line = ranked + rows[dy];
#pragma unroll 4
            for (int dx = 0; dx < width; dx++) visit(to_key(line[columns[dx] * n_ranks]));
        }
    };
    unsigned low = 0xFFFFFFFFu, high = 0;
    for_each_key([&](unsigned key) { low = min(low, key), high = max(high, key); });
    while (low < high) {  // each round moves one end onto a value in the window
        unsigned middle = low + (high - low) / 2, below = low, above = high;
        int count = 0;
        for_each_key([&](unsigned key) {
            if (key <= middle) count++, below = max(below, key);
            else above = min(above, key);
        });
        if (count > height * width / 2) high = below;
        else low = above;
    }
    result[offset + pixel] = from_key(low);
}
