// Filters over a pixel's neighbours. A separable one is two of these, along x and then along y,
// which costs width + height reads of shared memory instead of their product.
#pragma once
#include "picture.cuh"

// `function` gets a way to read at offsets from 0 up to WIDTH and HEIGHT, centred as in OpenCV.
template <int WIDTH, int HEIGHT, class F, class Source>
__device__ inline auto stencil(Size size, F function, Source source) {
  constexpr int LEFT = WIDTH / 2, TOP = HEIGHT / 2;
  return make_picture(size, [=](Region r) {
    auto read = source.open({r.x - LEFT, r.y - TOP, r.width + WIDTH - 1, r.height + HEIGHT - 1});
    return [=](int x, int y) {
      return function([&](int dx, int dy) { return read(x - LEFT + dx, y - TOP + dy); });
    };
  });
}

// A weighted sum. With integer weights, SHIFT fractional bits are rounded off.
template <int WIDTH, int HEIGHT, class Result, int SHIFT, class Weights, class Source>
__device__ inline auto convolve(Size size, Weights weight, Source source) {
  auto weighted = [=](auto near) {
    using Sum = decltype(weight(0));
    constexpr int C = decltype(near(0, 0))::CHANNELS;
    Sum sum[C] = {};
#pragma unroll
    for (int i = 0; i < WIDTH * HEIGHT; i++) {
      auto pixel = near(i % WIDTH, i / WIDTH);
#pragma unroll
      for (int c = 0; c < C; c++) sum[c] += weight(i) * Sum(pixel[c]);
    }
    return each_channel<C>([&](int c) {
      if constexpr (IS_FLOAT<Sum>) return saturate<Result>(sum[c]);
      else return Result((sum[c] + (1 << SHIFT >> 1)) >> SHIFT);
    });
  };
  return stencil<WIDTH, HEIGHT>(size, weighted, source);
}

// The greatest or least value under a shape that leaves out `inset(y)` at both ends of each line.
template <int WIDTH, int HEIGHT, bool GREATEST, class Insets, class Source>
__device__ inline auto extreme(Size size, Insets inset, Source source) {
  auto pick = [=](auto near) {
    auto best = near(WIDTH / 2, HEIGHT / 2);
    for (int y = 0; y < HEIGHT; y++) {
      for (int x = inset(y); x < WIDTH - inset(y); x++) {
        auto pixel = near(x, y);
        best = each_channel<decltype(best)::CHANNELS>([&](int c) {
          return GREATEST ? maximum(best[c], pixel[c]) : minimum(best[c], pixel[c]);
        });
      }
    }
    return best;
  };
  return stencil<WIDTH, HEIGHT>(size, pick, source);
}
