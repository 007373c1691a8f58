// Compares frames with a running average. A block takes one tile of one stream, and walks that
// stream's frames in order, so frames of one batch need no barrier between blocks, and the tile's
// model stays in cache. NaN marks a pixel that the model hasn't seen.
#include "batch.cuh"
#include "picture.cuh"

using Mark = Pixel<u8, 1>;
using Mean = Pixel<Real, CHANNELS>;

extern "C" __global__ void __launch_bounds__(THREADS)
background(Batch batch, Mark* masks, Mean* models, Parameter rates, Parameter thresholds) {
  Tiles tiles{picture(batch, 0).size};
  int stream = blockIdx.x / tiles.count();
  Region tile = tiles[blockIdx.x % tiles.count()];
  Mean* model = models + batch.slots[stream] * tiles.size.pixels();

  for (int i = batch.starts[stream]; i < batch.starts[stream + 1]; i++) {
    int row = batch.order[i];
    if (batch.skips(row)) continue;
    auto read = picture(batch, row).open(tile);
    Real rate = Real(fmin(fmax(rates[row], 0.0), 1.0)), threshold = Real(thresholds[row]);
    Mark* mask = masks + row * tiles.size.pixels();
    for_each_strip(tile, [&](int x, int y, int inside) {
      int at = y * tiles.size.width + x;
      auto means = load_strip(WIDE, model + at, inside);
      auto pixels = read(x, y, WIDE);
      auto marks = strip_of(WIDE, [&](int k) {
        bool moved = false;
        for (int c = 0; c < CHANNELS; c++) {
          Real& mean = means.pixel[k].channel[c];
          Real value = pixels[k][c], difference = value - mean;
          moved |= fabs(difference) > threshold;
          if (isfinite(difference)) mean += difference * rate;
          else if (isfinite(value)) mean = value;
        }
        return Mark{{u8(moved ? 255 : 0)}};
      });
      store_strip(model + at, means, inside);
      store_strip(mask + at, marks, inside);
    });
    __syncthreads();
  }
}
