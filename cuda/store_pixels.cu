// Stores a small picture that needs no shared memory: a thread for each pixel, across the ends of
// rows, so that a million scalars fill the GPU as well as one large image.
#include "batch.cuh"
#include "picture.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
store_pixels(Batch batch, Pixel<Element, CHANNELS>* result) {
  Size size = picture(batch, 0).size;
  u32 i = thread_index(), pixels = size.pixels();  // a batch has under 2^31 of them
  u32 row = i / pixels, at = i % pixels;
  if (batch.skips(row)) return;
  int x = at % size.width, y = at / size.width;
  result[i] = picture(batch, row).open({x, y, 1, 1})(x, y, ONE)[0];
}
