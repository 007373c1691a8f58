// A device-side assert is fatal to the CUDA context, as a wild write is, but harms nothing else.
#include "batch.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
trip(Batch batch, Element* result, const Element* values) {
  i64 row = thread_index();
  if (batch.skips(row)) return;
  assert(values[row] >= 0);
  result[row] = values[row];
}
