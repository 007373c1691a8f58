// Counts each row's elements by bin. A block counts its share in shared memory if the bins fit
// there, and then adds to the row's counts. Bins are found among the same edges as NumPy has.
#include "batch.cuh"

constexpr int SHARED_BINS = 4096;

extern "C" __global__ void __launch_bounds__(THREADS)
histogram_clear(Batch batch, i64 bins, u64* counts) {
  if (!batch.skips(thread_index() / bins)) counts[thread_index()] = 0;
}

extern "C" __global__ void __launch_bounds__(THREADS)
histogram_count(Batch batch, i64 bins, u64* counts, const Element* values, i64 elements,
                const f64* __restrict__ edges, i64 blocks) {
  i64 row = blockIdx.x / blocks;
  if (batch.skips(row)) return;
  __shared__ u32 own[SHARED_BINS];
  int shared = bins <= SHARED_BINS ? bins : 0;
  for (int bin = threadIdx.x; bin < shared; bin += THREADS) own[bin] = 0;
  __syncthreads();

  values += row * elements, counts += row * bins;
  f64 least = edges[0], greatest = edges[bins];
  for (i64 i = thread_index() % (blocks * THREADS); i < elements; i += blocks * THREADS) {
    f64 value = values[i];
    if (!(least <= value && value <= greatest)) continue;
    int low = 0, high = bins;  // edges[low] <= value, and the last bin has its upper edge too
    while (high - low > 1) {
      int middle = (low + high) / 2;
      if (edges[middle] <= value) low = middle;
      else high = middle;
    }
    if (shared) atomicAdd(own + low, 1u);
    else atomicAdd(counts + low, 1ull);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < shared; bin += THREADS) {
    if (own[bin]) atomicAdd(counts + bin, u64(own[bin]));
  }
}
