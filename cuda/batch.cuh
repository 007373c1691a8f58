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

// A step's parameter: one number, or one for each row.
struct Parameter {
  f64 constant;
  const f64* column;

  __device__ f64 operator[](i64 row) const { return column ? column[row] : constant; }
};

// A thread that walks one stream's rows in order, for one of each row's `elements`.
struct Walker {
  const Batch& batch;
  i64 elements = 1;
  i64 stream = thread_index() / elements, element = thread_index() % elements;

  __device__ bool is_spare() const { return stream >= batch.streams; }
  __device__ i64 slot() const { return batch.slots[stream]; }
  __device__ int begin() const { return batch.starts[stream]; }
  __device__ int end() const { return batch.starts[stream + 1]; }
  // Its element of a row, or of a stream's state.
  __device__ i64 at(i64 row) const { return row * elements + element; }

  template <class F> __device__ void for_each_row(F visit) const {
    for (int i = begin(), last = end(); i < last; i++) {
      if (int row = batch.order[i]; !batch.skips(row)) visit(row);
    }
  }
};

// Between two times, which may be more than an i64 holds.
__device__ inline u64 distance(i64 a, i64 b) { return a > b ? u64(a) - u64(b) : u64(b) - u64(a); }
