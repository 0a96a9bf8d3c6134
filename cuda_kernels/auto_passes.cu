// The passes of `auto` over the full data, as in nabu_rings/cpu/auto_passes.py.
// The sums are taken in the CPU's order, because the inspection makes decisions on them.
#include "common.cuh"

struct Pixel {
    int z, x;
};

// A frame, between the two that are nearest in angle.
struct Frames {
    int before, own, after;
};

// The grid is (columns, sums, sinograms).
extern "C" __global__ void sum_frames(Stack rows, int n_x, const int* __restrict__ starts,
                                      const Frames* __restrict__ frames,
                                      const float* __restrict__ weights,
                                      const float* __restrict__ slack, float* out) {
    int x = global_x(), z = blockIdx.z, stop = starts[blockIdx.y + 1];
    if (x >= n_x) return;
    float room = slack ? slack[(long long)z * n_x + x] : 0, total = 0;
#pragma unroll 4
    for (int i = starts[blockIdx.y]; i < stop; i++) {
        float before = rows.row(z, frames[i].before)[x], after = rows.row(z, frames[i].after)[x];
        float value = rows.row(z, frames[i].own)[x], term;
        if (slack) {
            float low = fminf(before, after) - room, high = fmaxf(before, after) + room;
            term = fminf(fmaxf(value, low), high) + (value - value);  // keeps a NaN
        } else {
            term = sqrtf(fabsf((before - value) + (after - value)));
        }
        total = fmaf(weights[i], term, total);
    }
    out[((long long)z * gridDim.y + blockIdx.y) * n_x + x] = total;
}

__device__ inline float clip(float value, float low, float high) {
    return fminf(fmaxf(value, low), high);
}

// The exponential is the CPU's series, so that the two agree.
__device__ inline float without_stray_light(float value, float light) {
    float exponent = clip(value, -MAX_LIGHT_EXPONENT, MAX_LIGHT_EXPONENT);
    float power = 1 + exponent * (exponent / 8192 + 1.0f / 64);
#pragma unroll
    for (int i = 0; i < 6; i++) power *= power;
    float most = fminf(NOISY_SHARE + 2 * fmaxf(light, 0), MAX_STRAY_SHARE);
    return value - logf(1 - clip(light * power, MIN_STRAY_SHARE, most));
}

// The grid is (columns, sinograms). A thread takes its pixel through all frames.
extern "C" __global__ void subtract_terms(Stack rows, int n_frames, int n_x,
                                          const float* __restrict__ times,
                                          const float* __restrict__ terms,
                                          const short* __restrict__ drift, int n_knots,
                                          float drift_step, float* taken) {
    constexpr int AT_ONCE = 8;  // loads in flight for each thread
    int x = global_x(), z = blockIdx.y, held = -1;
    if (x >= n_x) return;
    const float* own = terms + 3LL * z * n_x + x;
    float offset = own[0], slope = own[n_x], light = own[2LL * n_x], start = 0, rise = 0, total = 0;
    for (int first = 0; first < n_frames; first += AT_ONCE) {
        float values[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) values[i] = rows.row(z, min(first + i, n_frames - 1))[x];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (first + i >= n_frames || !is_finite(times[first + i])) continue;
            float place = times[first + i] * (n_knots - 1);
            int span = min((int)place, n_knots - 2);
            if (n_knots > 0 && span != held) {
                const short* knot = drift + ((long long)z * n_knots + (held = span)) * n_x + x;
                start = drift_step * knot[0];
                rise = drift_step * knot[n_x] - start;
            }
            float value = light ? without_stray_light(values[i], light) : values[i];
            value -= offset + start + (place - span) * rise + slope * value;
            rows.row(z, first + i)[x] = value;
            total += values[i] - value;
        }
    }
    taken[(long long)z * n_x + x] = total;
}

// The grid is (pixels, frames).
extern "C" __global__ void repair_pixels(Stack rows, const int* __restrict__ frames, int n_frames,
                                         const Pixel* __restrict__ pixels,
                                         const int* __restrict__ starts,
                                         const Pixel* __restrict__ sources,
                                         const float* __restrict__ weights) {
    int i = blockIdx.y * blockDim.x + threadIdx.x;
    if (i >= n_frames) return;
    float total = 0;
    for (int k = starts[blockIdx.x]; k < starts[blockIdx.x + 1]; k++)
        total += weights[k] * rows.row(sources[k].z, frames[i])[sources[k].x];
    rows.row(pixels[blockIdx.x].z, frames[i])[pixels[blockIdx.x].x] = total;
}

// The grid is (frames, columns, sinograms). All spikes are counted, and `capacity` are written.
extern "C" __global__ void find_spikes(Stack rows, int n_x, const Frames* __restrict__ frames,
                                       const float* __restrict__ margins, float sign, int capacity,
                                       int* count, int* spikes) {
    int x = blockIdx.y * blockDim.x + threadIdx.x, z = blockIdx.z;
    if (x >= n_x) return;
    Frames frame = frames[blockIdx.x];
    const float *before = rows.row(z, frame.before), *after = rows.row(z, frame.after);
    float value = sign * rows.row(z, frame.own)[x], margin = margins[(long long)z * n_x + x];
    float low = fminf(sign * before[x], sign * after[x]), high = low;
    if (!(value + margin < low)) return;
    for (int near = max(x - 1, 0); near < min(x + 2, n_x); near++) {
        low = fminf(low, fminf(sign * before[near], sign * after[near]));
        high = fmaxf(high, fmaxf(sign * before[near], sign * after[near]));
    }
    if (!(low - value > fmaxf(margin / 2, high - low))) return;
    long long place = atomicAdd(count, 1);
    if (place >= capacity) return;
    spikes[3 * place] = z, spikes[3 * place + 1] = blockIdx.x, spikes[3 * place + 2] = x;
}
