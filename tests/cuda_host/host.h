// Enough of CUDA to run kernels on the host: one block at a time, and a fibre for each thread
// that is waiting at a barrier.
#undef _FORTIFY_SOURCE  // it forbids a jump to another stack
#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __constant__ static
#define __shared__ static
#define __launch_bounds__(...)

using std::isfinite;
using std::isnan;
using std::max;
using std::min;

struct dim3 { unsigned x, y, z; };
struct alignas(8) int2 { int x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
inline int2 make_int2(int x, int y) { return {x, y}; }
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

static dim3 threadIdx, blockIdx, blockDim, gridDim;
static void* dynamic_shared;

template <class To, class From> To bits_as(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
inline unsigned __float_as_uint(float v) { return bits_as<unsigned>(v); }
inline int __float_as_int(float v) { return bits_as<int>(v); }
inline float __uint_as_float(unsigned v) { return bits_as<float>(v); }
inline float __int_as_float(int v) { return bits_as<float>(v); }
inline float rsqrtf(float v) { return 1 / sqrtf(v); }
template <class T> T __ldg(const T* from) { return *from; }
template <class T> T atomicAdd(T* to, T v) { return std::exchange(*to, *to + v); }
template <class T> T atomicMax(T* to, T v) { return std::exchange(*to, max(*to, v)); }
template <class T> T atomicMin(T* to, T v) { return std::exchange(*to, min(*to, v)); }
template <class T> T atomicOr(T* to, T v) { return std::exchange(*to, *to | v); }

namespace host {

constexpr size_t STACK_BYTES = 1 << 17;

// ucontext only gives a fibre its stack. Switches are jumps, which spare two system calls each.
struct Fibre {
    jmp_buf place;
    dim3 thread;
    bool done;
};

static std::vector<Fibre*> fibres;
static Fibre* current;
static jmp_buf scheduler;
static std::function<void()> body;
static unsigned n_started, n_threads;
static int votes, last_votes;  // at the next barrier, and at the one just passed

__attribute__((noinline)) static void jump(jmp_buf from, jmp_buf to) {
    if (!_setjmp(from)) _longjmp(to, 1);
}

// A fibre goes on to the next thread, unless its own stopped at a barrier.
static void run_threads() {
    for (;;) {
        current->done = true;
        jump(current->place, scheduler);
        current->done = false;
        while (n_started < n_threads) {
            unsigned i = n_started++;
            threadIdx = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
            current->thread = threadIdx;
            body();
        }
    }
}

__attribute__((noinline)) static void add_fibre() {
    ucontext_t context;
    fibres.push_back(current = new Fibre);
    getcontext(&context);
    context.uc_stack = {malloc(STACK_BYTES), 0, STACK_BYTES};
    makecontext(&context, run_threads, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
}

static void run_block() {
    size_t n_used = 0;
    for (n_started = 0; n_started < n_threads; n_used++) {
        if (n_used == fibres.size()) add_fibre();
        current = fibres[n_used];
        jump(scheduler, current->place);
    }
    // Rounds alternate in direction, so that a missing barrier tends to show.
    for (bool waiting = true, backwards = true; waiting; backwards = !backwards) {
        waiting = false;
        last_votes = std::exchange(votes, 0);
        for (size_t i = 0; i < n_used; i++) {
            current = fibres[backwards ? n_used - 1 - i : i];
            if (current->done) continue;
            threadIdx = current->thread;
            jump(scheduler, current->place);
            waiting = true;
        }
    }
}

template <class... Parameters, size_t... I>
void call(void (*kernel)(Parameters...), void** values, std::index_sequence<I...>) {
    kernel(*(Parameters*)values[I]...);
}

// Writes a type as NumPy's kind and size, and a * for a pointer. A vector counts as its element.
template <class T> int describe_type(char* text) {
    using V = std::remove_cv_t<std::remove_pointer_t<T>>;
    constexpr bool is_pointer = std::is_pointer_v<T>;
    if (is_pointer && std::is_same_v<V, int2>) return sprintf(text, "i4* ");
    if (is_pointer && (std::is_same_v<V, float2> || std::is_same_v<V, float4>))
        return sprintf(text, "f4* ");
    char kind = std::is_class_v<V> ? 'V' : std::is_floating_point_v<V> ? 'f'
                : std::is_signed_v<V> ? 'i' : 'u';
    return sprintf(text, "%c%zu%s ", kind, sizeof(V), is_pointer ? "*" : "");
}

template <class... Parameters> void describe(void (*)(Parameters...), char* text) {
    ((text += describe_type<Parameters>(text)), ...);
}

static jmp_buf on_fault;
static void leave_kernel(int signal) { _longjmp(on_fault, signal); }

// Returns 0, or the signal that a guard page or a misaligned access raised.
static int run_grid() {
    const int signals[] = {SIGSEGV, SIGILL, SIGTRAP};
    struct sigaction ours = {}, theirs[3];
    ours.sa_handler = leave_kernel, ours.sa_flags = SA_NODEFER;
    for (int i = 0; i < 3; i++) sigaction(signals[i], &ours, &theirs[i]);
#ifdef __SSE__
    unsigned float_mode = _mm_getcsr();
    _mm_setcsr(float_mode | 0x8040);  // subnormal numbers are 0, as with -ftz=true
#endif
    int signal = _setjmp(on_fault);
    if (signal) {
        fibres.clear();  // they stopped in the middle of a thread
    } else {
        for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
            for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
                for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) run_block();
    }
#ifdef __SSE__
    _mm_setcsr(float_mode);
#endif
    for (int i = 0; i < 3; i++) sigaction(signals[i], &theirs[i], nullptr);
    return signal;
}

template <class... Parameters>
int launch(void (*kernel)(Parameters...), dim3* shape, void* shared, void** values) {
    gridDim = shape[0], blockDim = shape[1], dynamic_shared = shared;
    n_threads = blockDim.x * blockDim.y * blockDim.z;
    body = [=] { call(kernel, values, std::index_sequence_for<Parameters...>{}); };
    return run_grid();
}

}  // namespace host

inline void __syncthreads() { host::jump(host::current->place, host::scheduler); }

inline int __syncthreads_or(int vote) {
    host::votes |= vote != 0;
    __syncthreads();
    return host::last_votes;
}

// Here a shuffle is a barrier, so every thread of a one-dimensional block must make it together.
template <class T> T __shfl_xor_sync(unsigned, T value, int lanes) {
    static T values[1024];
    values[threadIdx.x] = value;
    __syncthreads();
    value = values[threadIdx.x ^ lanes];
    __syncthreads();
    return value;
}

#define LAUNCHER(kernel)                                                       \
    extern "C" int launch_##kernel(dim3* shape, void* shared, void** values) { \
        return host::launch(kernel, shape, shared, values);                    \
    }
#define EXPORT(kernel)                                                              \
    extern "C" void describe_##kernel(char* text) { host::describe(kernel, text); } \
    LAUNCHER(kernel)
