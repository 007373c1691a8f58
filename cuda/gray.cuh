// Brightness from colour. Integers use OpenCV's 15-bit weights, and so equal it exactly.
#pragma once
#include "picture.cuh"

// BLUE is the index of that channel, 0 or 2.
template <int BLUE, class Sum, class Source> __device__ inline auto gray(Size size, Source source) {
  auto brightness = [](auto pixel) {
    using T = typename decltype(pixel)::Element;
    Sum b = pixel[BLUE], g = pixel[1], r = pixel[2 - BLUE];
    if constexpr (IS_FLOAT<Sum>) {
      return Pixel<T, 1>{{saturate<T>(b * Sum(0.114) + g * Sum(0.587) + r * Sum(0.299))}};
    } else {
      return Pixel<T, 1>{{T((b * 3735 + g * 19235 + r * 9798 + (1 << 14)) >> 15)}};
    }
  };
  return pointwise(size, brightness, source);
}
