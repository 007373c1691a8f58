// What expressions need beyond C's operators, with NumPy's meanings.
#pragma once
#include "picture.cuh"

// A function of the sources' elements at the same place, for each of C channels.
template <int C, class F, class... Sources>
__device__ inline auto elementwise(Size size, F function, Sources... sources) {
  auto of_pixels = [=](auto... pixels) {
    return each_channel<C>([=](int c) { return function(pixels[c]...); });
  };
  return pointwise(size, of_pixels, sources...);
}

// A result that wrapped is about 2^64 from the same one in floating point.
__device__ inline i64 unless_wrapped(u64 result, f64 rough) {
  return fabs(rough - f64(i64(result))) > 0x1p62 ? saturate<i64>(rough) : i64(result);
}

__device__ inline i64 saturating_add(i64 a, i64 b) {
  return unless_wrapped(u64(a) + u64(b), f64(a) + f64(b));
}

__device__ inline i64 saturating_subtract(i64 a, i64 b) {
  return unless_wrapped(u64(a) - u64(b), f64(a) - f64(b));
}

__device__ inline i64 saturating_multiply(i64 a, i64 b) {
  return unless_wrapped(u64(a) * u64(b), f64(a) * f64(b));
}

// The remainder with the divisor's sign.
template <class T> __device__ inline T modulo(T a, T b) {
  T rest;
  if constexpr (IS_FLOAT<T>) rest = fmod(a, b);
  else rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T> __device__ inline T floor_divide(T a, T b) {
  if constexpr (IS_FLOAT<T>) {
    if (b == 0) return a / b;
    T rest = fmod(a, b);
    T quotient = (a - rest) / b - T(rest != 0 && (rest < 0) != (b < 0));
    return quotient - floor(quotient) > T(0.5) ? floor(quotient) + 1 : floor(quotient);
  } else {
    if (b == 0 || b == -1) return T(u64(a) * u64(b));
    return a / b - T(a % b != 0 && (a < 0) != (b < 0));
  }
}
