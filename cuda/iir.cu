// A cascade of second-order sections, in parallel over pieces of each row.
//
// The filter is linear. So its state after a stretch of samples is the state that they lead to from
// rest, plus what the state before them decays to, which is a product with a matrix. The kernels
// find the first part for each piece and then for each row, carry the true state along the rows and
// back down to the pieces, and at last filter each piece from its true state.
//
// A lane is one real signal: a channel, or one half of a complex one.
#include "batch.cuh"

constexpr int ORDER = 2 * SECTIONS;

struct Section {
  f64 b0, b1, b2, a0, a1, a2;
};

struct Matrix {
  f64 at[ORDER][ORDER];
};

struct Delays {
  f64 z[ORDER];

  // Transposed direct form II, in the order of SciPy's sosfilt.
  __device__ f64 filter(f64 x, const Section* sections) {
#pragma unroll
    for (int s = 0; s < SECTIONS; s++) {
      f64 y = sections[s].b0 * x + z[2 * s];
      z[2 * s] = sections[s].b1 * x - sections[s].a1 * y + z[2 * s + 1];
      z[2 * s + 1] = sections[s].b2 * x - sections[s].a2 * y;
      x = y;
    }
    return x;
  }

  // The state after so many samples that lead to `driven` from rest. `decays[k]` is for 2^k.
  __device__ void advance(i64 samples, const Matrix* __restrict__ decays, Delays driven) {
    for (; samples; samples &= samples - 1) {
      const Matrix& decay = decays[__ffsll(samples) - 1];
#pragma unroll
      for (int s = SECTIONS - 1; s >= 0; s--) {  // no section depends on a later one
        f64 first = 0, second = 0;
#pragma unroll
        for (int j = 0; j < 2 * s + 2; j++) {
          first = fma(decay.at[2 * s][j], z[j], first);
          second = fma(decay.at[2 * s + 1][j], z[j], second);
        }
        z[2 * s] = first, z[2 * s + 1] = second;
      }
    }
#pragma unroll
    for (int i = 0; i < ORDER; i++) z[i] += driven.z[i];
  }
};

struct Pieces {
  i64 length, lanes, size, count;  // a row's samples are `count` pieces of up to `size`
  Delays* states;                  // by row, piece and lane
  const Matrix* decays;

  __device__ i64 size_of(i64 piece) const { return minimum(size, length - piece * size); }

  // For a thread for each lane of each piece. `take` gets each result, and its place.
  template <class F>
  __device__ Delays filter(Delays state, const Part* __restrict__ samples, const Section* table,
                           F take) const {
    Section sections[SECTIONS];
#pragma unroll
    for (int s = 0; s < SECTIONS; s++) sections[s] = table[s];
    i64 own = thread_index(), piece = own / lanes % count;
    i64 at = (own / lanes / count * length + piece * size) * lanes + own % lanes;
#pragma unroll 4
    for (int left = size_of(piece); left > 0; left--, at += lanes) {
      f64 x = samples[at];
      f64 y = state.filter(isfinite(x) ? x : 0.0, sections);
      take(at, isfinite(x) ? y : x - x);
    }
    return state;
  }

  // For a thread for each lane of each row. Gives the state after the row. If it `settles`, each
  // piece's state becomes the one before that piece.
  __device__ Delays carry(Delays state, bool settles) const {
    Delays* own = states + thread_index() / lanes * count * lanes + thread_index() % lanes;
    for (i64 piece = 0; piece < count; piece++, own += lanes) {
      Delays driven = *own;
      if (settles) *own = state;
      state.advance(size_of(piece), decays, driven);
    }
    return state;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
iir_drive(Batch batch, Pieces pieces, const Part* samples, const Section* sections) {
  if (batch.skips(thread_index() / (pieces.count * pieces.lanes))) return;
  pieces.states[thread_index()] = pieces.filter({}, samples, sections, [](i64, f64) {});
}

extern "C" __global__ void __launch_bounds__(THREADS)
iir_join(Batch batch, Pieces pieces, Delays* rows) {
  if (!batch.skips(thread_index() / pieces.lanes)) rows[thread_index()] = pieces.carry({}, false);
}

extern "C" __global__ void __launch_bounds__(THREADS)
iir_carry(Batch batch, Pieces pieces, Delays* rows, const bool* restarts, Delays* delays) {
  Walker walker{batch, pieces.lanes};
  if (walker.is_spare()) return;
  Delays state = delays[walker.at(walker.slot())];
  walker.for_each_row([&](int row) {
    if (restarts[row]) state = {};
    Delays driven = rows[walker.at(row)];
    rows[walker.at(row)] = state;
    state.advance(pieces.length, pieces.decays, driven);
  });
  delays[walker.at(walker.slot())] = state;
}

extern "C" __global__ void __launch_bounds__(THREADS)
iir_spread(Batch batch, Pieces pieces, const Delays* rows) {
  if (!batch.skips(thread_index() / pieces.lanes)) pieces.carry(rows[thread_index()], true);
}

extern "C" __global__ void __launch_bounds__(THREADS)
iir_filter(Batch batch, Pieces pieces, const Part* samples, const Section* sections,
           Real* __restrict__ results) {
  if (batch.skips(thread_index() / (pieces.count * pieces.lanes))) return;
  auto store = [=](i64 at, f64 y) { results[at] = y; };
  pieces.filter(pieces.states[thread_index()], samples, sections, store);
}
