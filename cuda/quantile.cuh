// NumPy's linear quantile of values that can be visited but not moved, leaving out NaN.
//
// It is quickselect without the swaps, and so needs no memory: each pass counts the values below
// a pivot, and draws the next pivot from either side. That takes about 2 ln n passes.
#pragma once
#include "common.cuh"

__device__ inline f64 not_a_number() { return __longlong_as_double(0x7ff8000000000000ll); }

// Keeps one of the values that it is offered, as if at random.
struct Draw {
  f64 value = not_a_number();
  u32 ticket = ~0u;

  __device__ void offer(f64 candidate, u32 own) {
    if (own <= ticket) value = candidate, ticket = own;
  }
};

template <class ForEach> __device__ inline f64 quantile(ForEach for_each, f64 share) {
  // Comparisons with NaN are false, so at first nothing is out of bounds.
  f64 low = not_a_number(), high = low, pivot = low;
  int count = 0;
  for_each([&](f64 value) {
    if (value == value) count++, pivot = value;
  });
  if (count == 0) return pivot;
  f64 place = share * (count - 1);
  int rank = int(place);

  for (u32 seed = 1;;) {
    int below = 0, up_to = 0;
    f64 above = not_a_number();  // the least that is
    Draw lower, higher;
    for_each([&](f64 value) {
      seed = seed * 1664525 + 1013904223;
      below += value < pivot, up_to += value <= pivot;
      if (value < pivot && !(value <= low)) lower.offer(value, seed);
      if (value > pivot && !(value >= high)) higher.offer(value, seed);
      if (value > pivot && !(value >= above)) above = value;
    });
    if (rank < below) high = pivot, pivot = lower.value;
    else if (rank >= up_to) low = pivot, pivot = higher.value;
    else if (rank + 1 < up_to || place == rank) return pivot;
    else if (!isfinite(pivot)) return pivot + above;
    else return pivot + (above - pivot) * (place - rank);
  }
}
