// Statistics of each row's recent past. A stream numbers its rows, and keeps the last `capacity`
// values in a ring. Three kernels, in this order:
//
// 1. `rolling_line_up` walks each stream, and finds the first row of each row's window.
// 2. `rolling_quantile` has a thread for each row and element, as quantiles cost the most.
// 3. `rolling_moments` walks each stream and element, and updates the ring. It keeps a summary of
//    every suffix of the older rows, and one of all the newer. So a row costs the same whatever
//    the window's length, and nothing is ever subtracted, which would let errors pile up.
#include "batch.cuh"
#include "quantile.cuh"
#include "summary.cuh"

struct Span {
  i64 first, count;     // the window's oldest row, and the stream's rows so far
  i64 has_lost, lost;   // the time of the last row that went for lack of room
};

struct Place {  // of a row
  i64 first, number, before;  // `before` is the number of its stream's first row in this batch
  i32 slot, line;             // where in `line` that one is
};

__device__ inline bool is_near(i64 time, i64 now, i64 over) {
  return time > now - over && time < now + over;
}

extern "C" __global__ void __launch_bounds__(THREADS)
rolling_line_up(Batch batch, const i64* times, i64 over, i64 capacity, Span* spans, i64* all_times,
                Place* places, i32* line, bool* overflow) {
  Walker walker{batch};
  if (walker.is_spare()) return;
  Span span = spans[walker.slot()];
  i64 before = span.count;
  auto time_of = [&](i64 number) -> i64& {
    return all_times[walker.slot() * capacity + number % capacity];
  };
  walker.for_each_row([&](int row) {
    i64 now = over ? times[row] : 0;
    // One row that is behind doesn't outvote several.
    i64 last = over && span.count - span.first > 1 ? time_of(span.count - 1) : now;
    i64 ahead = maximum(now, last) + over;
    auto stays = [&](i64 time) { return time > now - over && time < ahead; };
    while (over && span.first < span.count && !stays(time_of(span.first))) span.first++;
    if (span.count - span.first == capacity) {
      if (over) span.has_lost = true, span.lost = time_of(span.first);
      span.first++;
    }
    if (over) time_of(span.count) = now;
    overflow[row] = span.has_lost && is_near(span.lost, now, over);
    line[walker.begin() + span.count - before] = row;
    places[row] = {span.first, span.count++, before, i32(walker.slot()), walker.begin()};
  });
  spans[walker.slot()] = span;
}

__device__ inline Real value_of(const Element* values, const bool* valid, i64 row, i64 at) {
  return !valid || valid[row] ? Real(values[at]) : Real(not_a_number());
}

// With `centres`, it is the quantile of the distances from them.
extern "C" __global__ void __launch_bounds__(THREADS)
rolling_quantile(Batch batch, const Element* values, const bool* valid, i64 elements, i64 capacity,
                 i64 fewest, const Place* places, const Real* past, const i32* line, f64 share,
                 const f64* centres, f64* results) {
  i64 own = thread_index(), row = own / elements, element = own % elements;
  if (batch.skips(row)) return;
  Place place = places[row];
  const Real* ring = past + place.slot * capacity * elements + element;
  f64 centre = centres ? centres[own] : 0;
  auto for_each = [&](auto visit) {
    auto measured = [&](f64 value) { visit(centres ? fabs(value - centre) : value); };
    i64 number = place.first;
    for (i64 at = number % capacity; number < place.before; number++) {
      measured(ring[at * elements]);
      if (++at == capacity) at = 0;
    }
    for (; number <= place.number; number++) {
      i64 other = line[place.line + number - place.before];
      measured(value_of(values, valid, other, other * elements + element));
    }
  };
  int count = 0;
  for_each([&](f64 value) { count += value == value; });
  results[own] = count >= fewest ? quantile(for_each, share) : not_a_number();
}

struct Results {  // null where one isn't wanted
  f64 *count, *sum, *mean, *least, *greatest, *deviation, *variance, *first, *last;
};

// The cache is, for each stream, a summary for each place in the ring and then that of the newer
// rows, and `pivots`: the number of the first of those. A short window does without it.
extern "C" __global__ void __launch_bounds__(THREADS)
rolling_moments(Batch batch, const Element* values, const bool* valid, i64 elements, i64 capacity,
                i64 fewest, const Place* places, Real* past, f64* cache, i64* pivots,
                Results results) {
  Walker walker{batch, elements};
  if (walker.is_spare()) return;
  Real* ring = past + walker.at(walker.slot() * capacity);
  Summaries suffixes{cache + walker.at(walker.slot() * (capacity + 1) * FIELDS), elements};
  i64 pivot = CACHED ? pivots[walker.at(walker.slot())] : 0;
  Summary newer = CACHED ? suffixes.load(capacity) : Summary{};

  walker.for_each_row([&](int row) {
    i64 first = places[row].first, number = places[row].number, own = walker.at(row);
    Real value = ring[number % capacity * elements] = value_of(values, valid, row, own);
    if (!MOMENTS) return;
    Summary all{};
    if (CACHED && first < pivot) {
      newer.add(value);
      all = suffixes.load(first % capacity);
      all.append(newer);
    } else {
      for (i64 older = number, at = number % capacity; older >= first; older--) {
        Summary longer{};
        longer.add(ring[at * elements]);
        longer.append(all);
        all = longer;
        if (CACHED) suffixes.store(at, all);
        at = (at ? at : capacity) - 1;
      }
      pivot = number + 1, newer = {};
    }

    auto put = [&](f64* result, f64 found, int needed) {
      if (result) result[own] = all.count >= maximum<i64>(fewest, needed) ? found : not_a_number();
    };
    if (results.count) results.count[own] = number - first + 1 < fewest ? not_a_number() : all.count;
    put(results.sum, all.sum, 0), put(results.mean, all.sum / all.count, 1);
    if (EXTREMES) put(results.least, all.least, 1), put(results.greatest, all.greatest, 1);
    if (ENDS) put(results.first, all.first, 1), put(results.last, all.last, 1);
    if (SPREAD) put(results.variance, all.variance(), 2);
    if (SPREAD) put(results.deviation, sqrt(all.variance()), 2);
  });
  if (CACHED) suffixes.store(capacity, newer), pivots[walker.at(walker.slot())] = pivot;
}
