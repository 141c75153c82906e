// The part of CUDA C++ that the kernels use, for a host compiler. Anything else fails to compile.
#pragma once
#include <type_traits>
#include <utility>

#include "runtime.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define threadIdx emu::thread_index()
#define blockIdx emu::block_index()
#define blockDim emu::block_size()
#define gridDim emu::grid_size()
#define UNCHECKED __attribute__((no_sanitize("thread"), noinline))

inline float expf(float x) { return __builtin_expf(x); }
inline float logf(float x) { return __builtin_logf(x); }
inline float floorf(float x) { return __builtin_floorf(x); }
inline float sqrtf(float x) { return __builtin_sqrtf(x); }
inline float log2f(float x) { return __builtin_log2f(x); }
inline double log2(double x) { return __builtin_log2(x); }
inline double exp(double x) { return __builtin_exp(x); }
inline double log(double x) { return __builtin_log(x); }
template <typename T> T min(T a, T b) { return b < a || a != a ? b : a; }
template <typename T> T max(T a, T b) { return b > a || a != a ? b : a; }

inline void __syncthreads(int line = __builtin_LINE()) { emu::barrier(line); }

inline int __syncthreads_count(int predicate, int line = __builtin_LINE()) {
    return emu::barrier(line, predicate);
}

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int line = __builtin_LINE()) {
    union { uint64_t bits; T value; } word = {0};
    word.value = value;
    word.bits = emu::shuffle(mask, word.bits, lane, line);
    return word.value;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
    return __shfl_sync(mask, value, (threadIdx.x % 32) ^ distance, line);
}

template <typename T>
UNCHECKED T atomicAdd(T* address, T value) {
    emu::touch(address, sizeof(T), emu::Access::atomic);
    const T old = *address;
    *address = old + value;
    return old;
}

namespace emu {
// One object for each `__shared__` declaration: `Tag` is a type declared on that line.
template <typename Tag, typename T>
T& shared() {
    static char declaration;
    return *static_cast<T*>(static_shared(&declaration, sizeof(T)));
}

// Three letters for each parameter: pointer or value, NumPy's kind of type, and its size.
template <typename Parameter>
UNCHECKED void describe_parameter(char*& text) {
    using T = std::remove_cv_t<std::remove_pointer_t<Parameter>>;
    *text++ = std::is_pointer_v<Parameter> ? 'p' : 'v';
    *text++ = std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
    *text++ = '0' + sizeof(T);
}

template <typename... Parameters>
UNCHECKED void describe(void (*)(Parameters...), char* text) {
    (describe_parameter<Parameters>(text), ...);
}

template <typename... Parameters, size_t... Index>
UNCHECKED void call(void (*kernel)(Parameters...), uint64_t* args, std::index_sequence<Index...>) {
    kernel(*reinterpret_cast<Parameters*>(args + Index)...);
}

template <typename... Parameters>
UNCHECKED void call(void (*kernel)(Parameters...), uint64_t* args) {
    call(kernel, args, std::index_sequence_for<Parameters...>());
}
}  // namespace emu

#define EMU_EXPORT(kernel)                                                           \
    extern "C" void emu_describe_##kernel(char* text) { emu::describe(kernel, text); } \
    extern "C" void emu_call_##kernel(uint64_t* args) { emu::call(kernel, args); }
