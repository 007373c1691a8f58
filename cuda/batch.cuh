// The first parameter of every kernel. Grids are one-dimensional: rows or streams, times threads.
#pragma once
#include "common.cuh"

struct Batch {
  i64 rows;
  const bool* active;  // by row, or null if every row is

  // For kernels with state. The rows of the batch's s-th stream are order[starts[s]] up to
  // order[starts[s + 1]], oldest first, and its state is at index slots[s].
  i64 streams;
  const int* order;
  const int* starts;
  const int* slots;

  i64 words[WORDS];  // the addresses and sizes of the fused picture

  __device__ bool skips(i64 row) const { return row >= rows || (active && !active[row]); }
};

__device__ inline i64 thread_index() { return i64(blockIdx.x) * THREADS + threadIdx.x; }
