// What every kernel shares. NVRTC has no standard headers, so there are none.

// A float32 array (z, row, x) whose x is contiguous. runtime.stack() makes one from any such view.
struct Stack {
    float* data;
    long long z_step, row_step;

    __device__ float* row(int z, int index) const { return data + z * z_step + index * row_step; }
};

// WIDTH neighbouring columns that one instruction moves. 4 needs lines aligned to 16 bytes.
#ifndef WIDTH
#define WIDTH 1
#endif

struct alignas(4 * WIDTH) Columns {
    float at[WIDTH];
};

__device__ inline Columns load_columns(const float* from) { return *(const Columns*)from; }
__device__ inline void store_columns(float* to, Columns values) { *(Columns*)to = values; }

__device__ inline int global_x() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ inline bool is_finite(float value) { return fabsf(value) <= 3.402823466e38f; }

// Unsigned integers in the same order as the floats. Adding 0 turns -0 into 0.
__device__ inline unsigned to_key(float value) {
    unsigned bits = __float_as_uint(value + 0.0f);
    return bits ^ ((unsigned)((int)bits >> 31) | 0x80000000u);
}

__device__ inline float from_key(unsigned key) {
    return __uint_as_float(key ^ ((unsigned)((int)~key >> 31) | 0x80000000u));
}

// The sum over a block of THREADS threads, a power of two. Every thread calls it and gets it.
template <int THREADS>
__device__ double block_sum(double value) {
    __shared__ double partial[THREADS];
    __syncthreads();  // an earlier call may still be read
    partial[threadIdx.x] = value;
    for (int half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    __syncthreads();
    return partial[0];
}
