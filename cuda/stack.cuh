// Scalars side by side, as one array.
#pragma once
#include "picture.cuh"

template <class... Sources> __device__ inline auto stack(Size size, Sources... sources) {
  return make_picture(size, [=](Region region) {
    return per_pixel(region, [=](int x, int) {
      Pixel<f64, 1> all[] = {sources.open({0, 0, 1, 1})(0, 0, ONE)[0]...};
      return all[x];
    });
  });
}
