// The band operations of `auto` on contiguous (z, x) planes, as in nabu_rings/cpu/auto_bands.py.
// A block makes one line (n, i, z) of its output, unless a kernel says otherwise. Along z, a tile is
// so short that a filter is a matrix: `along_z` holds one of n_z x n_z for each i.
#include "common.cuh"

#define EACH_X for (int x = threadIdx.x; x < n_x; x += blockDim.x)

// Room for two lines: in shared memory, or in `spare` if they are too long for it.
__device__ inline float* two_lines(float* spare, int n_x) {
    extern __shared__ float shared[];
    return spare ? spare + 2ll * blockIdx.x * n_x : shared;
}

__device__ inline int reflect(int i, int n) {
    while (i < 0 || i >= n) i = i < 0 ? -1 - i : 2 * n - 1 - i;
    return i;
}

__device__ inline float blurred(const float* line, int x, int n_x, int octave) {
    float sides = line[reflect(x - (1 << octave), n_x)] + line[reflect(x + (1 << octave), n_x)];
    return (sides + (line[x] + line[x])) * 0.25f;
}

__device__ inline float mixed(const float* plane, const float* weights, int n_z, int n_x, int x) {
    float total = 0;
    for (int z = 0; z < n_z; z++)
        if (weights[z] != 0) total += weights[z] * plane[z * n_x + x];
    return total;
}

// `maps` has n_given planes for each n: one, or one for each of the `count` shapes.
extern "C" __global__ void smooth(const float* __restrict__ maps, int n_given, int count, int n_z,
                                  int n_x, const float* __restrict__ along_z,
                                  const int* __restrict__ x_octaves, float* spare, float* out) {
    int z = blockIdx.x % n_z, i = blockIdx.x / n_z % count;
    long long n = blockIdx.x / n_z / count;
    float* lines = two_lines(spare, n_x);
    maps += (n * n_given + i % n_given) * n_z * n_x, out += (long long)blockIdx.x * n_x;
    float* line = x_octaves[i] ? lines : out;
    EACH_X line[x] = mixed(maps, along_z + (i * n_z + z) * n_z, n_z, n_x, x);
    for (int octave = 0; octave < x_octaves[i]; octave++) {
        __syncthreads();
        float* next = octave == x_octaves[i] - 1 ? out : lines + (octave + 1) % 2 * n_x;
        EACH_X next[x] = blurred(line, x, n_x, octave);
        line = next;
    }
}

extern "C" __global__ void split(const float* __restrict__ maps, int z_bands, int x_bands, int n_z,
                                 int n_x, const float* __restrict__ along_z, float* spare,
                                 float* __restrict__ bands) {
    int z = blockIdx.x % n_z, i = blockIdx.x / n_z % z_bands;
    long long n = blockIdx.x / n_z / z_bands, plane = (long long)n_z * n_x;
    float *lines = two_lines(spare, n_x), *line = lines;
    bands += blockIdx.x / n_z * x_bands * plane + z * n_x;
    EACH_X line[x] = mixed(maps + n * plane, along_z + (i * n_z + z) * n_z, n_z, n_x, x);
    for (int j = 0; j < x_bands - 1; j++, bands += plane) {
        __syncthreads();
        float* next = lines + (j + 1) % 2 * n_x;
        EACH_X {
            next[x] = blurred(line, x, n_x, j);
            bands[x] = line[x] - next[x];
        }
        line = next;
    }
    EACH_X bands[x] = line[x];
}

// The adjoint of `split` along x. `weight` and `odd_weight` may be null; otherwise each of their
// tiles serves `maps_a_tile` maps, as in weigh_bands.
extern "C" __global__ void merge_along_x(const float* __restrict__ bands, int z_bands, int x_bands,
                                         int n_z, int n_x, const float* __restrict__ weight,
                                         const float* __restrict__ odd_weight,
                                         const long long* __restrict__ twice_axis, int maps_a_tile,
                                         float* spare, float* __restrict__ levels) {
    int z = blockIdx.x % n_z, i = blockIdx.x / n_z % z_bands;
    long long tile = blockIdx.x / n_z / z_bands / maps_a_tile, plane = (long long)n_z * n_x;
    long long first_weight = (tile * z_bands + i) * x_bands * plane + z * n_x;
    bands += blockIdx.x / n_z * x_bands * plane + z * n_x;
    auto band = [&](int j, int x) {
        float value = bands[j * plane + x];
        if (!weight) return value;
        float weighted = weight[first_weight + j * plane + x] * value;
        long long image = odd_weight ? twice_axis[tile] - x : -1;
        if (image < 0 || image >= n_x) return weighted;
        return weighted + odd_weight[first_weight + j * plane + x] * (value - bands[j * plane + image]);
    };
    float *total = two_lines(spare, n_x), *difference = total + n_x;
    EACH_X total[x] = band(x_bands - 1, x);
    for (int j = x_bands - 2; j >= 0; j--) {
        EACH_X {
            float value = band(j, x);
            difference[x] = total[x] - value;
            total[x] = value;
        }
        __syncthreads();
        EACH_X total[x] += blurred(difference, x, n_x, j);
        __syncthreads();
    }
    EACH_X levels[(long long)blockIdx.x * n_x + x] = total[x];
}

// The matrices are symmetric, so they are their own adjoints. The grid is (lines (n, z), columns).
extern "C" __global__ void merge_along_z(const float* __restrict__ levels, int z_bands, int n_z,
                                         int n_x, const float* __restrict__ along_z, float* maps) {
    int z = blockIdx.x % n_z, x = blockIdx.y * blockDim.x + threadIdx.x;
    if (x >= n_x) return;
    levels += (long long)(blockIdx.x / n_z) * z_bands * n_z * n_x;
    float total = 0;
    for (int i = 0; i < z_bands; i++)
        total += mixed(levels + i * n_z * n_x, along_z + (i * n_z + z) * n_z, n_z, n_x, x);
    maps[(long long)blockIdx.x * n_x + x] = total;
}

// Of (tile, bin, pixel). The grid is (pixels, bins, tiles).
extern "C" __global__ void squared_changes(const float* __restrict__ bins, int n_pixels, float* out) {
    int pixel = global_x(), bin = blockIdx.y, n_bins = gridDim.y;
    if (pixel >= n_pixels) return;
    long long offset = (long long)blockIdx.z * n_bins * n_pixels + pixel;
    int before = max(bin - 1, 0), after = min(bin + 1, n_bins - 1);
    float change = bins[offset + after * n_pixels] - bins[offset + before * n_pixels];
    change /= after - before;
    out[offset + bin * n_pixels] = change * change;
}

// Of (tile, bin, pixel), with up to MOST_BINS bins. The grid is (pixels, tiles).
extern "C" __global__ void weighted_harmonics(const float* __restrict__ bins,
                                              const float* __restrict__ busy, int n_bins,
                                              int n_pixels, float calm, float tiny,
                                              const float* __restrict__ cosines, int count,
                                              float* out) {
    int pixel = global_x();
    if (pixel >= n_pixels) return;
    long long offset = (long long)blockIdx.y * n_bins * n_pixels + pixel;
    out += (long long)blockIdx.y * (1 + count) * n_pixels + pixel;
#define EACH_BIN _Pragma("unroll") for (int b = 0; b < MOST_BINS; b++) if (b < n_bins)
    float weight[MOST_BINS], value[MOST_BINS], usual = 0, total = 0, mean = 0;
    EACH_BIN weight[b] = busy[offset + b * n_pixels], value[b] = bins[offset + b * n_pixels];
    EACH_BIN usual += 1 / (weight[b] + tiny);
    usual = calm * n_bins / usual;
    EACH_BIN weight[b] = 1 / (weight[b] + usual), total += weight[b], mean += weight[b] * value[b];
    total = 1 / total;
    out[0] = mean *= total;
    EACH_BIN value[b] = weight[b] * total * (value[b] - mean);
    for (int k = 0; k < count; k++) {
        float harmonic = 0;
        EACH_BIN harmonic += cosines[k * n_bins + b] * value[b];
        out[(k + 1) * n_pixels] = harmonic;
    }
}
