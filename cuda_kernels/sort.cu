// A stable merge sort of each contiguous line of n values, and its inverse.
// ITEMS is the number of values a thread holds: odd, so that threads use different banks.
// INDEX is an unsigned type that holds n - 1.
#include "common.cuh"

// One block sorts one run of a line in shared memory. The grid is (lines, runs, sinograms).
// `sources` may be null. Where it holds two other lines for a line, that is interpolated first.
extern "C" __global__ void __launch_bounds__(1024)
    sort_runs(const float* __restrict__ lines, int n, const int2* __restrict__ sources,
              float* __restrict__ ranked, INDEX* __restrict__ order) {
    extern __shared__ unsigned keys[];
    int capacity = blockDim.x * ITEMS, first = blockIdx.y * capacity;
    unsigned short* origins = (unsigned short*)(keys + capacity + 1);  // a merge looks one past
    long long line = (long long)blockIdx.z * gridDim.x + blockIdx.x, offset = line * n + first;
    int count = min(capacity, n - first), mine = threadIdx.x * ITEMS;
    int used = (count + ITEMS - 1) / ITEMS * ITEMS;

    int x = blockIdx.x;
    int2 ends = sources ? sources[line] : make_int2(x, x);
    if (ends.x == ends.y) {
#pragma unroll
        for (int i = 0; i < ITEMS; i++) {
            int at = i * blockDim.x + threadIdx.x;
            keys[at] = at < count ? to_key(lines[offset + at]) : 0xFFFFFFFFu;
        }
    } else {
        const float* left = lines + offset + (long long)(ends.x - x) * n;
        const float* right = lines + offset + (long long)(ends.y - x) * n;
        double share = (double)(x - ends.x) / (ends.y - ends.x);
        for (int at = threadIdx.x; at < capacity; at += blockDim.x)
            keys[at] = at < count ? to_key(left[at] + share * ((double)right[at] - left[at]))
                                  : 0xFFFFFFFFu;
    }
    if (threadIdx.x == 0) keys[capacity] = 0xFFFFFFFFu;
    __syncthreads();

    unsigned key[ITEMS], origin[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; i++) key[i] = keys[mine + i], origin[i] = mine + i;
    // Swapping only neighbours keeps equal values in order.
#pragma unroll
    for (int pass = 0; pass < ITEMS; pass++)
#pragma unroll
        for (int i = pass % 2; i + 1 < ITEMS; i += 2) {
            bool swap = key[i + 1] < key[i];
            unsigned low = min(key[i], key[i + 1]), high = max(key[i], key[i + 1]);
            unsigned a = origin[i], b = origin[i + 1];
            key[i] = low, key[i + 1] = high;
            origin[i] = swap ? b : a, origin[i + 1] = swap ? a : b;
        }

    for (int team = 1;; team *= 2) {  // threads whose values make one sorted list
#pragma unroll
        for (int i = 0; i < ITEMS; i++) keys[mine + i] = key[i], origins[mine + i] = origin[i];
        __syncthreads();
        if (team * ITEMS >= used) break;

        int a = (threadIdx.x & -(2 * team)) * ITEMS;
        int a_end = min(a + team * ITEMS, used), b_end = min(a_end + team * ITEMS, used);
        if (mine < used && a_end < b_end) {
            // Find how many of the values before mine come from each list, then merge on from there.
            int both = mine + a_end;  // a + b, at that point
            int low = max(a, both - b_end), high = min(mine, a_end);
            while (low < high) {
                int middle = (low + high) / 2;
                if (keys[middle] <= keys[both - 1 - middle]) low = middle + 1;
                else high = middle;
            }
            int b = both - (a = low);
            unsigned key_a = keys[a], key_b = keys[b];
#pragma unroll
            for (int i = 0; i < ITEMS; i++) {
                bool take_b = b < b_end && (a >= a_end || key_b < key_a);
                int at = take_b ? b : a;
                key[i] = take_b ? key_b : key_a;
                origin[i] = origins[at];
                unsigned next = keys[at + 1];
                if (take_b) b++, key_b = next;
                else a++, key_a = next;
            }
        }
        __syncthreads();
    }

    for (int at = threadIdx.x; at < count; at += blockDim.x) {
        ranked[offset + at] = from_key(keys[at]);
        order[offset + at] = first + origins[at];
    }
}

// For lines too long for shared memory: merges pairs of sorted runs. Each value finds its own place.
// The grid is (lines, values, sinograms).
extern "C" __global__ void merge_runs(const float* ranked, const INDEX* order, int n, int run,
                                      float* merged, INDEX* merged_order) {
    int at = blockIdx.y * blockDim.x + threadIdx.x;
    if (at >= n) return;
    long long offset = ((long long)blockIdx.z * gridDim.x + blockIdx.x) * n;
    ranked += offset;
    bool is_second = at / run % 2;
    int own = at / run * run, other = min(is_second ? own - run : own + run, n);
    unsigned key = to_key(ranked[at]);
    int low = other, high = min(other + run, n);
    while (low < high) {
        int middle = (low + high) / 2;
        unsigned rival = to_key(ranked[middle]);
        if (rival < key || (rival == key && is_second)) low = middle + 1;
        else high = middle;
    }
    long long place = offset + min(own, other) + (at - own) + (low - other);
    merged[place] = ranked[at];
    merged_order[place] = order[offset + at];
}

// One block a line, in shared memory if `staged`, so that the scattered writes stay on the chip.
extern "C" __global__ void unsort(const float* __restrict__ ranked, const INDEX* __restrict__ order,
                                  int n, int staged, float* __restrict__ lines) {
    extern __shared__ float stage[];
    long long offset = (long long)blockIdx.x * n;
    ranked += offset, order += offset, lines += offset;
    if (!staged) {
        for (int at = threadIdx.x; at < n; at += blockDim.x) lines[order[at]] = ranked[at];
        return;
    }
#pragma unroll 8
    for (int at = threadIdx.x; at < n; at += blockDim.x) stage[order[at]] = ranked[at];
    __syncthreads();
#pragma unroll 8
    for (int at = threadIdx.x; at < n; at += blockDim.x) lines[at] = stage[at];
}
