// Finding and filling NaN and infinite values, as nabu_rings/cpu/fill.py does.
#include "common.cuh"

// One block a row.
extern "C" __global__ void flag_non_finite(Stack stack, int n_x, unsigned char* flags) {
    const float* line = stack.row(blockIdx.y, blockIdx.x);
    bool finite = true;
    for (int x = threadIdx.x; x < n_x; x += blockDim.x) finite &= is_finite(line[x]);
    if (!finite) flags[blockIdx.y] = 1;
}

// One block a row. A line with no finite value is only marked in `blank`.
extern "C" __global__ void fill_lines(Stack stack, int n_x, unsigned char* blank,
                                      unsigned long long* n_filled) {
    float* line = stack.row(blockIdx.y, blockIdx.x);
    int n_bad = 0;
    for (int x = threadIdx.x; x < n_x; x += blockDim.x) n_bad += !is_finite(line[x]);
    if (!__syncthreads_or(n_bad)) return;
    if (n_bad) atomicAdd(n_filled, (unsigned long long)n_bad);

    // A gap belongs to the thread at its start. All have looked before any writes.
    for (int first = 0; first < n_x; first += blockDim.x) {
        int start = first + threadIdx.x;
        bool owns_gap =
            start < n_x && !is_finite(line[start]) && (start == 0 || is_finite(line[start - 1]));
        __syncthreads();
        if (owns_gap) {
            int stop = start + 1;
            while (stop < n_x && !is_finite(line[stop])) stop++;
            if (stop - start == n_x) {
                blank[(long long)blockIdx.y * gridDim.x + blockIdx.x] = 1;
            } else {
                double left = line[start > 0 ? start - 1 : stop];
                double right = stop < n_x ? line[stop] : left;
                for (int x = start; x < stop; x++)
                    line[x] = left + (right - left) * (x - start + 1) / (stop - start + 1);
            }
        }
        __syncthreads();
    }
}

// One block a row: a blank one repeats the last line that was not, else the first, else zeros.
extern "C" __global__ void fill_blank_lines(Stack stack, int n_x, const unsigned char* blank) {
    int z = blockIdx.y, angle = blockIdx.x, n_angles = gridDim.x;
    blank += (long long)z * n_angles;
    if (!blank[angle]) return;
    int from = angle;
    while (from >= 0 && blank[from]) from--;
    if (from < 0)
        for (from = angle; from < n_angles && blank[from];) from++;
    for (int x = threadIdx.x; x < n_x; x += blockDim.x)
        stack.row(z, angle)[x] = from < n_angles ? stack.row(z, from)[x] : 0.0f;
}
