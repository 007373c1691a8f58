// Stores a picture: a block for each tile of each row.
#include "batch.cuh"
#include "picture.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
store_tiles(Batch batch, Pixel<Element, CHANNELS>* result) {
  Tiles tiles{picture(batch, 0).size};
  int row = blockIdx.x / tiles.count();
  if (batch.skips(row)) return;
  Region tile = tiles[blockIdx.x % tiles.count()];
  auto read = picture(batch, row).open(tile);
  result += row * tiles.size.pixels();
  for_each_strip(tile, [&](int x, int y, int inside) {
    store_strip(result + (y * tiles.size.width + x), read(x, y, WIDE), inside);
  });
}
