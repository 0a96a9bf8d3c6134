// From slices to their diameters, and back, as in nabu_rings/cpu/polar.py, whose constants are the
// macros. Arrays are contiguous, and blockIdx.z is the slice.
#include "common.cuh"

constexpr float PI = 3.14159265f;

// The first column of a line that is inside the mask, and the one after its last.
struct Limits {
    int first, stop;
};

struct Point {
    float y, x;
};

__device__ inline float between(float first, float second, float share) {
    return first + (second - first) * share;
}

// One thread a line.
extern "C" __global__ void find_unmasked(const float* image, int n_y, int n_x, Limits* limits) {
    int row = global_x();
    if (row >= n_y) return;
    image += (long long)blockIdx.z * n_y * n_x;
    const float *line = image + row * n_x, *bottom = image + (n_y - 1) * n_x;
    int first = 0, last = n_x - 1, stop = n_x;
    if (line[0] == image[0] || line[0] == bottom[0])
        while (first < n_x && line[first] == line[0]) first++;
    if (line[last] == image[last] || line[last] == bottom[last])
        while (stop > first && line[stop - 1] == line[last]) stop--;
    limits[(long long)blockIdx.z * n_y + row] = {first, stop};
}

// The grid is (samples, diameters, slices).
extern "C" __global__ void sample_diameters(const float* image, int n_y, int n_x,
                                            const Limits* limits, const Point* centres, float seam,
                                            int n_samples, float* out) {
    int i = global_x(), angle = blockIdx.y;
    if (i >= n_samples) return;
    long long z = blockIdx.z;
    image += z * n_y * n_x, limits += z * n_y;
    float y = centres[z].y, x = centres[z].x;
    float radius = (i - n_samples / 2) * (float)STEP, width = PI / gridDim.y, total = 0;
    int n_points = min((int)(fabsf(radius) * (width / (float)ARC_STEP)) + 1, MAX_POINTS);
    for (int k = 0; k < n_points; k++) {
        float direction = seam + width * (angle + (k + 0.5f) / n_points);
        float at_y = y + radius * sinf(direction), at_x = x + radius * cosf(direction);
        int row = (int)at_y, column = (int)at_x;
        if (!(0 <= at_y && at_y < n_y - 1) ||
            at_x < max(limits[row].first, limits[row + 1].first) ||
            at_x >= min(limits[row].stop, limits[row + 1].stop) - 1) {
            total = __int_as_float(0x7fc00000);  // NaN
            break;
        }
        const float* p = image + row * n_x + column;
        float across = at_x - column;
        total += between(between(p[0], p[1], across), between(p[n_x], p[n_x + 1], across),
                         at_y - row);
    }
    out[(z * gridDim.y + angle) * n_samples + i] = total / n_points;
}

// One thread a pixel. `out` may be `image`. Without `dither`, the result is not rounded.
extern "C" __global__ void subtract_diameters(const float* image, int n_y, int n_x,
                                              const Limits* limits, const Point* centres,
                                              float seam, const float* rings, int n_angles,
                                              int n_samples, const float* bounds,
                                              const float* dither, float* out) {
    int pixel = global_x();
    if (pixel >= n_y * n_x) return;
    long long z = blockIdx.z;
    int row = pixel / n_x, column = pixel % n_x;
    Limits line = limits[z * n_y + row];
    float value = image[z * n_y * n_x + pixel], low = bounds[2 * z], high = bounds[2 * z + 1];
    if (line.first <= column && column < line.stop && low < value && value < high) {
        float right = column - centres[z].x, down = row - centres[z].y;
        float cos = cosf(seam), sin = sinf(seam);
        float u = right * cos + down * sin, v = down * cos - right * sin;
        float radius = copysignf(sqrtf(u * u + v * v) + 1e-9f, v), t = u / (radius + v);
        float turn = t * ((float)ATAN_A + t * t * ((float)ATAN_B + t * t * (float)ATAN_C));
        int angle = min((int)(n_angles * (0.5f - 2 * turn)), n_angles - 1);
        float sample = n_samples / 2 + radius / (float)STEP;
        const float* p = rings + (z * n_angles + angle) * n_samples + (int)sample;
        value -= between(p[0], p[1], sample - (int)sample);
        if (dither) {
            dither += z * (n_y + n_x);
            float share = dither[row] + dither[n_y + column];
            value = rintf(value + (float)DITHER * (share - floorf(share) - 0.5f));
        }
        value = fminf(fmaxf(value, low), high);
    }
    out[z * n_y * n_x + pixel] = value;
}
