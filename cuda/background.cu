// Compares frames with a running average. A block takes one tile of one stream, and walks that
// stream's frames in order, so frames of one batch need no barrier between blocks, and the tile's
// model stays in cache. NaN marks a pixel that the model hasn't seen.
#include "batch.cuh"
#include "picture.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
background(Batch batch, u8* masks, Real* models, f64 rate, f64 threshold) {
  Tiles tiles{picture(batch, 0).size};
  int stream = blockIdx.x / tiles.count();
  Region tile = tiles[blockIdx.x % tiles.count()];
  Real* model = models + batch.slots[stream] * tiles.size.pixels() * CHANNELS;

  for (int i = batch.starts[stream]; i < batch.starts[stream + 1]; i++) {
    int row = batch.order[i];
    if (batch.skips(row)) continue;
    auto read = picture(batch, row).open(tile);
    u8* mask = masks + row * tiles.size.pixels();
    for_each_pixel(tile, [&](int x, int y) {
      i64 at = y * tiles.size.width + x;
      auto pixel = read(x, y);
      bool moved = false;
      for (int c = 0; c < CHANNELS; c++) {
        Real& mean = model[at * CHANNELS + c];
        Real value = pixel[c], difference = value - mean;
        moved |= fabs(difference) > Real(threshold);
        if (isfinite(difference)) mean += difference * Real(rate);
        else if (isfinite(value)) mean = value;
      }
      mask[at] = moved ? 255 : 0;
    });
    __syncthreads();
  }
}
