// Types and conversions that every kernel uses. NVRTC has no standard headers.
#pragma once
#include "complex.cuh"

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;

constexpr int THREADS = 256;
constexpr u32 WHOLE_WARP = 0xffffffff;

template <class T> constexpr bool IS_FLOAT = T(0.5) != T(0) && T(2) != T(1);
template <class T> constexpr bool IS_BOOL = T(2) == T(1);
template <class T> constexpr bool IS_SIGNED = T(-1) < T(1);

// The ends of an integer type.
template <class T> constexpr T HIGHEST = T(~0ull >> (64 - 8 * sizeof(T) + IS_SIGNED<T>));
template <class T> constexpr T LOWEST = T(IS_SIGNED<T> ? -i64(HIGHEST<T>) - 1 : 0);

// Converts, rounding to even and stopping at the type's ends. NaN becomes 0.
template <class To, class From> __device__ inline To saturate(From value) {
  if constexpr (IS_FLOAT<To> || IS_BOOL<To> || IS_BOOL<From>) {
    return To(value);
  } else if constexpr (IS_FLOAT<From>) {
    if (value >= From(HIGHEST<To>)) return HIGHEST<To>;
    if (value <= From(LOWEST<To>)) return LOWEST<To>;
    return value == value ? To(rint(value)) : To(0);
  } else if constexpr (IS_SIGNED<From>) {
    if (value < 0) return i64(value) < i64(LOWEST<To>) ? LOWEST<To> : To(value);
    return u64(value) > u64(HIGHEST<To>) ? HIGHEST<To> : To(value);
  } else {
    return u64(value) > u64(HIGHEST<To>) ? HIGHEST<To> : To(value);
  }
}

// As in NumPy, a NaN on either side wins.
template <class T> __device__ inline T minimum(T a, T b) { return a < b || a != a ? a : b; }
template <class T> __device__ inline T maximum(T a, T b) { return a > b || a != a ? a : b; }

// Use these, and not min and max. For Hopper and later, NVRTC 13.0 joins two of those into one
// instruction and loses a minus sign: max(max(-a, b), c) gives max(a, b, c). It leaves these apart.
#ifdef __CUDACC_VER_MAJOR__
#define SELECT(test) "{ .reg .pred p; setp." test ".s32 p, %1, %2; selp.b32 %0, %1, %2, p; }"
template <> __device__ inline i32 minimum(i32 a, i32 b) {
  asm(SELECT("lt") : "=r"(a) : "r"(a), "r"(b));
  return a;
}
template <> __device__ inline i32 maximum(i32 a, i32 b) {
  asm(SELECT("gt") : "=r"(a) : "r"(a), "r"(b));
  return a;
}
#endif

__device__ inline int divide_up(int a, int b) { return (a + b - 1) / b; }
