// What CuPy's own kernels need on the host, besides host.h.
#include "host.h"

#include <cassert>
#include <limits>
#include <stddef.h>

using std::isinf;
using std::signbit;
template <class A, class B> auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> auto max(A a, B b) { return a < b ? b : a; }
struct alignas(16) double2 { double x, y; };
constexpr int warpSize = 32;
#define __clz(v) ((v) ? __builtin_clz(v) : 32)
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll

// As in host.h, every thread of the block must make these together.
inline void __syncwarp(unsigned = 0) { __syncthreads(); }
template <class T> T __shfl_sync(unsigned mask, T value, int lane, int = 32) {
    return __shfl_xor_sync(mask, value, threadIdx.x % 32 ^ lane);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, int distance, int = 32) {
    int lane = threadIdx.x % 32;
    return __shfl_sync(mask, value, lane < distance ? lane : lane - distance);
}

#include <cupy/carray.cuh>
#include <cupy/complex.cuh>
