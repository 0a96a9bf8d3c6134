// Finding and mending stripes as nabu_rings/methods/detection.py and vo.py do.
// Profiles are (z, x), and sorted data is ranked[z][x][rank].
#include "common.cuh"

constexpr int THREADS = 256;  // a block, in every kernel here

// One block a sinogram.
extern "C" __global__ void roughness_ratios(const float* roughness, const float* usual, int n_x,
                                            float* ratios) {
    long long offset = (long long)blockIdx.x * n_x;
    roughness += offset, usual += offset, ratios += offset;
    double total = 0;
    for (int x = threadIdx.x; x < n_x; x += THREADS) total += usual[x];
    float mean = block_sum<THREADS>(total) / n_x;
    for (int x = threadIdx.x; x < n_x; x += THREADS)
        ratios[x] = roughness[x] / (usual[x] == 0 ? mean : usual[x]);
}

// One block a sinogram. `ordered` is the sorted profile. A flag in `noise_free` stays set.
extern "C" __global__ void find_outliers(const float* profile, const float* ordered, int n,
                                         double snr, double least_spread, unsigned char* noise_free,
                                         unsigned char* found) {
    long long offset = (long long)blockIdx.x * n;
    profile += offset, ordered += offset, found += offset;
    bool was_noise_free = noise_free[blockIdx.x];  // read before the barriers, written after
    int first = n / 4, count = n - 2 * first - 1;
    double centre = first + (count - 1) / 2.0, total = 0, moment = 0;
    for (int rank = first + threadIdx.x; rank < first + count; rank += THREADS) {
        total += ordered[rank];
        moment += (rank - centre) * ordered[rank];
    }
    double slope = block_sum<THREADS>(moment) / (count * ((double)count * count - 1) / 12);
    double lowest = block_sum<THREADS>(total) / count - slope * centre;
    double spread = slope * (n - 1), highest = lowest + spread;
    bool valid = n >= 4 && count >= 2 && is_finite(ordered[0]) && is_finite(ordered[n - 1]);
    if (valid && spread < least_spread && threadIdx.x == 0) noise_free[blockIdx.x] = 1;
    valid = valid && spread >= least_spread && !was_noise_free;
    bool has_high = valid && fabs(ordered[n - 1] - highest) >= snr * spread;
    bool has_low = valid && fabs(ordered[0] - lowest) >= snr * spread;
    for (int x = threadIdx.x; x < n; x += THREADS) {
        bool near = false;
        for (int i = max(x - 1, 0); i <= min(x + 1, n - 1); i++)
            near |= (has_high && profile[i] > highest + snr * spread / 2) ||
                    (has_low && profile[i] <= lowest - snr * spread / 2);
        found[x] = near;
    }
}

// One block a sinogram.
extern "C" __global__ void nearest_good_columns(const unsigned char* found, int n_x, int edge,
                                                int2* sources) {
    found += (long long)blockIdx.x * n_x, sources += (long long)blockIdx.x * n_x;
    auto is_dead = [&](int x) { return x >= edge && x < n_x - edge && found[x]; };
    int n_dead = 0;
    for (int x = threadIdx.x; x < n_x; x += THREADS) n_dead += is_dead(x);
    bool few_enough = block_sum<THREADS>(n_dead) < n_x / 3;
    for (int x = threadIdx.x; x < n_x; x += THREADS) {
        int left = x, right = x;
        while (few_enough && is_dead(left)) left--;
        while (few_enough && is_dead(right)) right++;
        sources[x] = make_int2(left, right);
    }
}

// One block a column.
extern "C" __global__ void column_gains(const float* __restrict__ ranked,
                                        const float* __restrict__ smooth, int n_ranks, int first,
                                        int last, float* gains) {
    long long offset = (long long)blockIdx.x * n_ranks;
    double own = 0, usual = 0;
#pragma unroll 4
    for (int rank = first + threadIdx.x; rank < last; rank += THREADS)
        own += ranked[offset + rank], usual += smooth[offset + rank];
    own = block_sum<THREADS>(own), usual = block_sum<THREADS>(usual);
    if (threadIdx.x == 0) gains[blockIdx.x] = usual == 0 ? 1 : own / usual;
}

// One block a column. A thread takes a rank and its mirror, since a negative gain swaps them.
extern "C" __global__ void rescale_or_replace(float* ranked, INDEX* order, const float* smooth,
                                              int n_ranks, const float* gains,
                                              const unsigned char* large, int normalise) {
    long long offset = (long long)blockIdx.x * n_ranks;
    ranked += offset, order += offset;
    const float* from = large[blockIdx.x] ? smooth + offset : ranked;
    float scale = 1 / gains[blockIdx.x];
    if (large[blockIdx.x] || !is_finite(scale) || !normalise) scale = 1;
    for (int rank = threadIdx.x; 2 * rank < n_ranks; rank += THREADS) {
        int mirror = n_ranks - 1 - rank;
        float a = from[rank] * scale, b = from[mirror] * scale;
        ranked[rank] = scale < 0 ? b : a, ranked[mirror] = scale < 0 ? a : b;
        if (scale < 0) {
            INDEX angle = order[rank];
            order[rank] = order[mirror], order[mirror] = angle;
        }
    }
}
