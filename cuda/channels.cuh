// Choosing among a picture's channels.
#pragma once
#include "picture.cuh"

template <int C, class Source> __device__ inline auto first_channels(Size size, Source source) {
  auto first = [](auto pixel) { return each_channel<C>([&](int c) { return pixel[c]; }); };
  return pointwise(size, first, source);
}
