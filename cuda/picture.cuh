// Pictures: arrays that are computed where they are read, which is how steps fuse.
//
// A picture has a size, and `open(region)`, which gives a function from x and y in that region to a
// pixel. Every thread of a block opens the same region together, so opening may fill shared memory.
// Pictures wrap each other, and all of it inlines into the one kernel that reads the outermost.
#pragma once
#include "common.cuh"

template <class T, int C> struct Pixel {
  using Element = T;
  static constexpr int CHANNELS = C;
  T channel[C];
  // One channel stands for all, so that scalars and masks go with colour.
  __device__ T operator[](int c) const { return channel[C == 1 ? 0 : c]; }
};

template <int C, class F> __device__ inline auto each_channel(F value) {
  Pixel<decltype(value(0)), C> pixel;
#pragma unroll
  for (int c = 0; c < C; c++) pixel.channel[c] = value(c);
  return pixel;
}

struct Size {
  int width, height;
  __device__ i64 pixels() const { return i64(width) * height; }
};

struct Region {
  int x, y, width, height;
};

template <class Open> struct Picture {
  Size size;
  Open open;
};

template <class Open> __device__ inline Picture<Open> make_picture(Size size, Open open) {
  return {size, open};
}

template <class T, int C> __device__ inline auto load(Size size, i64 address, i64 row) {
  auto pixels = reinterpret_cast<const Pixel<T, C>*>(address) + row * size.pixels();
  return make_picture(size, [=](Region) {
    return [=](int x, int y) { return pixels[y * size.width + x]; };
  });
}

template <class T, int C> __device__ inline auto load_scalar(Size size, i64 address, i64 row) {
  return make_picture(size, [=](Region) {
    auto value = reinterpret_cast<const Pixel<T, C>*>(address)[row];
    return [=](int, int) { return value; };
  });
}

// A function of the sources' pixels at the same place.
template <class F, class... Sources>
__device__ inline auto pointwise(Size size, F function, Sources... sources) {
  return make_picture(size, [=](Region region) {
    return [=](auto... read) {
      return [=](int x, int y) { return function(read(x, y)...); };
    }(sources.open(region)...);
  });
}

struct Replicate {  // aaa|abc|ccc
  __device__ static int inside(int i, int n) { return min(max(i, 0), n - 1); }
};

struct Reflect {  // cb|abc|ba, OpenCV's default
  __device__ static int inside(int i, int n) {
    while (u32(i) >= u32(n)) i = n == 1 ? 0 : i < 0 ? -i : 2 * n - 2 - i;
    return i;
  }
};

// Lets a picture be read past its edges. A region may overhang on a side by at most what it has
// inside, which holds for a centred stencil: the reflected pixels are then in the region too.
template <class Border, class Source> __device__ inline auto extend(Source source) {
  Size size = source.size;
  return make_picture(size, [=](Region region) {
    int x0 = Replicate::inside(region.x, size.width), y0 = Replicate::inside(region.y, size.height);
    int x1 = Replicate::inside(region.x + region.width - 1, size.width);
    int y1 = Replicate::inside(region.y + region.height - 1, size.height);
    auto read = source.open({x0, y0, x1 - x0 + 1, y1 - y0 + 1});
    return [=](int x, int y) {
      return read(Border::inside(x, size.width), Border::inside(y, size.height));
    };
  });
}

template <int ID, class P, int COUNT> __device__ inline P* shared_pixels() {
  __shared__ P pixels[COUNT];
  return pixels;
}

// Computes a region of up to WIDTH x HEIGHT once, into shared memory. A block that opens it again
// must first pass a barrier.
template <int ID, int WIDTH, int HEIGHT, class Source> __device__ inline auto stage(Source source) {
  return make_picture(source.size, [=](Region region) {
    auto read = source.open(region);
    auto tile = shared_pixels<ID, decltype(read(0, 0)), WIDTH * HEIGHT>();
    for (u32 i = threadIdx.x; i < u32(WIDTH * region.height); i += THREADS) {
      int x = i % WIDTH, y = i / WIDTH;
      if (x < region.width) tile[i] = read(region.x + x, region.y + y);
    }
    __syncthreads();
    return [=](int x, int y) { return tile[(y - region.y) * WIDTH + (x - region.x)]; };
  });
}

// The regions, of up to TILE_WIDTH x TILE_HEIGHT, in which kernels read their picture.
struct Tiles {
  Size size;
  __device__ int across() const { return divide_up(size.width, TILE_WIDTH); }
  __device__ int count() const { return across() * divide_up(size.height, TILE_HEIGHT); }
  __device__ Region operator[](int i) const {
    int x = i % across() * TILE_WIDTH, y = i / across() * TILE_HEIGHT;
    return {x, y, min(TILE_WIDTH, size.width - x), min(TILE_HEIGHT, size.height - y)};
  }
};

// Spreads a tile over the block, with a warp on 32 neighbouring pixels.
template <class F> __device__ inline void for_each_pixel(Region tile, F visit) {
  int x = threadIdx.x % TILE_WIDTH;
  if (x >= tile.width) return;
  for (int y = threadIdx.x / TILE_WIDTH; y < tile.height; y += THREADS / TILE_WIDTH) {
    visit(tile.x + x, tile.y + y);
  }
}
