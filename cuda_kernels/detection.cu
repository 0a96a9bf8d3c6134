// Finding and repairing stripes as nabu_rings/methods/vo.py does.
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

// One block a sinogram. `sums` is (z, run, x, 2): of each column, and of the median around it.
extern "C" __global__ void column_gains(const double* sums, int n_runs, int n_x, float* gains) {
    sums += 2ll * blockIdx.x * n_runs * n_x, gains += (long long)blockIdx.x * n_x;
    for (int x = threadIdx.x; x < n_x; x += THREADS) {
        double own = 0, usual = 0;
        for (int run = 0; run < n_runs; run++)
            own += sums[2 * (run * n_x + x)], usual += sums[2 * (run * n_x + x) + 1];
        gains[x] = usual == 0 ? 1 : own / usual;
    }
}

// One block a column. Finds its scale, which the next median applies. Only the few columns that are
// large stripes or have a negative scale are touched: they are replaced, or reversed.
extern "C" __global__ void replace_large_stripes(float* ranked, INDEX* order, const float* smooth,
                                                 int n_ranks, const float* gains,
                                                 const unsigned char* large, int normalise,
                                                 float* scales) {
    long long offset = (long long)blockIdx.x * n_ranks;
    ranked += offset, order += offset, smooth += offset;
    float scale = 1 / gains[blockIdx.x];
    if (large[blockIdx.x] || !is_finite(scale) || !normalise) scale = 1;
    if (threadIdx.x == 0) scales[blockIdx.x] = scale;
    if (large[blockIdx.x])
        for (int rank = threadIdx.x; rank < n_ranks; rank += THREADS) ranked[rank] = smooth[rank];
    if (scale < 0)
        for (int rank = threadIdx.x; rank < n_ranks / 2; rank += THREADS) {
            int mirror = n_ranks - 1 - rank;
            float value = ranked[rank];
            INDEX angle = order[rank];
            ranked[rank] = ranked[mirror], ranked[mirror] = value;
            order[rank] = order[mirror], order[mirror] = angle;
        }
}
