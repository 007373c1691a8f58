// The peaks of SciPy's find_peaks, in a signal that goes on, or in each row by itself.
//
// A warp looks at a tile of samples for falling edges, each `delay` samples after it came, and
// lists the tile's candidates in order. One thread then goes through a stream's candidates, which
// are few beside its samples, and applies `distance`.
#include "signal.cuh"

constexpr int TILE = 1024;

struct Peak {
  i64 index;
  f64 height, prominence;
};

struct Search {
  i64 widest, reach, delay, tiles;
  Peak* candidates;  // by row and tile, with room for one in two samples
  i32* counts;       // by row and tile
  i64* horizons;     // by row: no later candidate has a lower index

  __device__ Peak* of_tile(i64 row, i64 tile, i64 length) const {
    return candidates + row * ((length + 1) / 2) + tile * (TILE / 2);
  }
};

// One row's view of its signal.
struct Samples {
  const Signal& signal;
  i64 row;
  Link link;

  __device__ f64 operator[](i64 i) const { return signal.at(row, link, i); }
  __device__ i64 first() const { return -link.position; }

  // Where the samples that equal the one at `right` begin, if they are at most `widest`.
  __device__ i64 level_from(i64 right, i64 widest) const {
    i64 left = right, least = maximum(first(), right + 1 - widest);
    for (f64 level = (*this)[right]; left > least && (*this)[left - 1] == level;) left--;
    return left;
  }

  // The lowest on the way from a peak to `end`, or to higher ground.
  __device__ f64 base(i64 peak, i64 end, int step) const {
    f64 height = (*this)[peak], lowest = height;
    for (i64 i = peak; i != end && (*this)[i + step] <= height; i += step) {
      lowest = minimum(lowest, (*this)[i + step]);
    }
    return lowest;
  }
};

// `threshold` is NaN if there is none.
extern "C" __global__ void __launch_bounds__(THREADS)
peaks_find(Batch batch, Signal signal, Search search, Parameter height, f64 threshold) {
  i64 row = thread_index() / 32 / search.tiles, tile = thread_index() / 32 % search.tiles;
  if (batch.skips(row)) return;
  Samples x{signal, row, signal.links ? signal.links[row] : Link{}};
  auto falls_from_peak = [&](i64 edge, Peak& peak) {
    if (edge < x.first() + 2) return false;
    f64 top = x[edge - 1];
    if (!(x[edge] < top && top >= height[row])) return false;
    i64 left = x.level_from(edge - 1, search.widest), middle = left + (edge - 1 - left) / 2;
    if (left == x.first() || !(x[left - 1] < top)) return false;
    if (minimum(top - x[middle - 1], top - x[middle + 1]) < threshold) return false;
    peak = {x.link.position + middle, top, 0};
    if (search.reach) {
      f64 before = x.base(middle, maximum(middle - search.reach, x.first()), -1);
      f64 after = x.base(middle, minimum(middle + search.reach, signal.length - 1), 1);
      peak.prominence = top - maximum(before, after);
    }
    return true;
  };

  int lane = threadIdx.x % 32, count = 0;
  Peak* listed = search.of_tile(row, tile, signal.length);
  for (i64 i = tile * TILE, end = minimum(i + TILE, signal.length); i < end; i += 32) {
    Peak peak;
    bool is_found = i + lane < end && falls_from_peak(i + lane - search.delay, peak);
    u32 found = __ballot_sync(WHOLE_WARP, is_found);
    if (is_found) listed[count + __popc(found & ((1u << lane) - 1))] = peak;
    count += __popc(found);
  }
  if (lane) return;
  search.counts[row * search.tiles + tile] = count;
  if (tile) return;
  // A level that the signal has risen to may yet be a peak.
  i64 seen = signal.length - 1 - search.delay;
  i64 left = seen < x.first() ? seen : x.level_from(seen, search.widest);
  bool has_risen = left > x.first() && x[left - 1] < x[left];
  search.horizons[row] = x.link.position + (has_risen ? left + (seen - left) / 2 : seen + 1);
}

// Higher peaks remove lower ones within `distance`. A peak that is no higher than the last one
// within that distance is removed whatever comes later, so the undecided ones form rising stairs.
// Once nothing can come near their top, it stays, and decides all below it.
struct Stairs {
  i64 steps, free_from;
};

struct Choice {
  i64 distance, most_steps;
  f64 prominence, origin, rate;
  i64 capacity;
  f64* tables;  // an item has `index`, its place if PLACED, `height`, and perhaps `prominence`
  i32* found;

  __device__ void report(i64 row, Peak peak) const {
    if (PROMINENT && !(peak.prominence >= prominence)) return;
    i64 item = found[row]++;
    if (item >= capacity) return;
    f64* field = tables + (row * capacity + item) * (2 + PLACED + PROMINENT);
    *field++ = __longlong_as_double(peak.index);
    if (PLACED) *field++ = origin + peak.index / rate;
    *field++ = peak.height;
    if (PROMINENT) *field = peak.prominence;
  }

  __device__ void settle(i64 row, Stairs& stairs, Peak* steps) const {
    i64 top = stairs.steps - 1, kept = top;
    for (i64 i = top - 1; i >= 0; i--) {
      if (steps[kept].index - steps[i].index >= distance) steps[--kept] = steps[i];
    }
    for (; kept <= top; kept++) report(row, steps[kept]);
    stairs = {0, steps[top].index + distance};
  }

  __device__ void go_through(i64 row, const Search& search, i64 length, Stairs& stairs,
                             Peak* steps) const {
    found[row] = 0;
    Peak top = stairs.steps ? steps[stairs.steps - 1] : Peak{};
    for (i64 tile = 0; tile < search.tiles; tile++) {
      const Peak* listed = search.of_tile(row, tile, length);
      for (int left = search.counts[row * search.tiles + tile]; left; left--) {
        Peak peak = *listed++;
        if (stairs.steps && peak.index - top.index >= distance) settle(row, stairs, steps);
        if (peak.index < stairs.free_from || (stairs.steps && peak.height <= top.height)) continue;
        steps[stairs.steps++] = top = peak;
        if (stairs.steps == most_steps) settle(row, stairs, steps);
      }
    }
    if (stairs.steps && search.horizons[row] - top.index >= distance) settle(row, stairs, steps);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
peaks_choose(Batch batch, Signal signal, Search search, Choice choice, Stairs* held, Peak* steps) {
  Walker walker{batch};
  if (walker.is_spare()) return;
  Stairs stairs = held[walker.slot()];
  steps += walker.slot() * choice.most_steps;
  walker.for_each_row([&](int row) {
    if (signal.restarts[row]) stairs = {};
    choice.go_through(row, search, signal.length, stairs, steps);
  });
  held[walker.slot()] = stairs;
}

// The stairs take the place of the candidates that have been read.
extern "C" __global__ void __launch_bounds__(THREADS)
peaks_choose_whole(Batch batch, Signal signal, Search search, Choice choice) {
  i64 row = thread_index();
  if (batch.skips(row)) return;
  Stairs stairs{};
  Peak* steps = search.of_tile(row, 0, signal.length);
  choice.go_through(row, search, signal.length, stairs, steps);
  if (stairs.steps) choice.settle(row, stairs, steps);
}
