// An exponentially weighted mean. A thread carries one element along its stream's rows.
// A mean that is NaN hasn't had a value yet.
#include "batch.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
ewma(Batch batch, const Element* values, const bool* valid, const i64* times, i64 elements,
     Parameter alpha, f64 halflife, i64 adjust, f64* means, f64* weights, i64* clocks,
     f64* results) {
  Walker walker{batch, elements};
  if (walker.is_spare()) return;
  i64 own = walker.at(walker.slot()), clock = times ? clocks[own] : 0;
  f64 mean = means[own], weight = weights[own];
  walker.for_each_row([&](int row) {
    f64 value = values[walker.at(row)], share = fmin(fmax(alpha[row], 0.0), 1.0);
    if (times) weight *= exp2(-f64(distance(times[row], clock)) / halflife), clock = times[row];
    if ((!valid || valid[row]) && isfinite(value)) {
      bool is_first = mean != mean;
      weight = is_first ? 1 : weight * (1 - share) + 1;
      mean = is_first ? value : mean + (value - mean) * (adjust ? 1 / weight : share);
    }
    results[walker.at(row)] = mean;
  });
  means[own] = mean, weights[own] = weight;
  if (times) clocks[own] = clock;
}
