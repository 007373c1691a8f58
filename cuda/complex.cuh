// Complex numbers, laid out as NumPy's and cuFFT's are. A real number converts to one.
#pragma once

template <class T> struct alignas(2 * sizeof(T)) Complex {
  T re, im;

  Complex() = default;
  __device__ Complex(T re, T im = 0) : re(re), im(im) {}
  template <class U> __device__ explicit Complex(Complex<U> z) : re(z.re), im(z.im) {}

  using Z = Complex;
  __device__ friend Z operator-(Z a) { return {-a.re, -a.im}; }
  __device__ friend Z operator+(Z a, Z b) { return {a.re + b.re, a.im + b.im}; }
  __device__ friend Z operator-(Z a, Z b) { return {a.re - b.re, a.im - b.im}; }
  __device__ friend Z operator*(Z a, T b) { return {a.re * b, a.im * b}; }
  __device__ friend Z operator*(Z a, Z b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  // Smith's method, which squares nothing and so doesn't overflow early.
  __device__ friend Z operator/(Z a, Z b) {
    if (b.re == 0 && b.im == 0) return {a.re / fabs(b.re), a.im / fabs(b.re)};
    if (fabs(b.re) < fabs(b.im)) a = {a.im, -a.re}, b = {b.im, -b.re};
    T ratio = b.im / b.re;
    return Z{a.re + a.im * ratio, a.im - a.re * ratio} * (1 / (b.re + b.im * ratio));
  }
  __device__ friend bool operator==(Z a, Z b) { return a.re == b.re && a.im == b.im; }
  __device__ friend bool operator!=(Z a, Z b) { return !(a == b); }

  __device__ Z conj() const { return {re, -im}; }
  __device__ T abs() const { return hypot(re, im); }
  __device__ T angle() const { return atan2(im, re); }
  __device__ Z raised() const { return Z{cos(im), sin(im)} * exp(re); }  // e to this power
  __device__ bool is_nan() const { return re != re || im != im; }
  __device__ bool is_finite() const { return isfinite(re) && isfinite(im); }
};

using c64 = Complex<float>;
using c128 = Complex<double>;
