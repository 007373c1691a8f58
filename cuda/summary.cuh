// What is kept of some values to give their statistics; summary.py has the same fields.
//
// Squares are taken from the first value, which keeps the variance accurate under a large offset
// and needs no division for each value. SPREAD, EXTREMES, ENDS and ROWS choose the fields that are
// stored, and the compiler drops the work for the others.
#pragma once
#include "common.cuh"

constexpr int FIELDS = 2 + 3 * SPREAD + 2 * EXTREMES + 4 * ENDS + ROWS;

struct Summary {
  f64 count, sum, shift, offsets, squares, least, greatest, first, first_at, last, last_at, rows;

  // `at` orders the values for `first` and `last`. Ties go by arrival.
  __device__ void add(f64 value, f64 at = 0) {
    rows++;
    if (value != value) return;
    if (count == 0) shift = least = greatest = first = last = value, first_at = last_at = at;
    f64 offset = value - shift;
    count++, sum += value, offsets += offset, squares += offset * offset;
    least = minimum(least, value), greatest = maximum(greatest, value);
    if (at < first_at) first = value, first_at = at;
    if (at >= last_at) last = value, last_at = at;
  }

  __device__ void append(const Summary& later) {
    f64 all_rows = rows + later.rows;
    if (count == 0) {
      *this = later;
    } else if (later.count != 0) {
      f64 apart = later.shift - shift;
      squares += later.squares + apart * (2 * later.offsets + later.count * apart);
      offsets += later.offsets + later.count * apart;
      count += later.count, sum += later.sum, last = later.last;
      least = minimum(least, later.least), greatest = maximum(greatest, later.greatest);
    }
    rows = all_rows;
  }

  __device__ f64 variance() const {
    return maximum(squares - offsets * offsets / count, 0.0) / (count - 1);
  }

  template <class F> __device__ void for_each_field(F visit) {
    visit(count), visit(sum);
    if (SPREAD) visit(shift), visit(offsets), visit(squares);
    if (EXTREMES) visit(least), visit(greatest);
    if (ENDS) visit(first), visit(first_at), visit(last), visit(last_at);
    if (ROWS) visit(rows);
  }
};

// One element's summaries, in an array of summaries x FIELDS x elements.
struct Summaries {
  f64* first;
  i64 elements;

  __device__ Summary load(i64 index) const {
    Summary summary{};
    const f64* at = first + index * FIELDS * elements;
    summary.for_each_field([&](f64& field) { field = *at, at += elements; });
    return summary;
  }

  __device__ void store(i64 index, Summary summary) const {
    f64* at = first + index * FIELDS * elements;
    summary.for_each_field([&](f64& field) { *at = field, at += elements; });
  }
};
