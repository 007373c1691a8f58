// What comes before and after cuFFT: each channel's segments are laid out one after another, under
// their window, and the transforms' bins are put in order of frequency. A thread takes an element.
#include "batch.cuh"

using Bin = Complex<Real>;

struct Segments {
  i64 length, channels;  // of a row
  i64 size, hop, count;
  Bin* points;  // by row, channel, segment and point

  // The first sample of a segment, by its number in the batch.
  __device__ i64 start(i64 segment) const {
    i64 line = segment / count;
    return (line / channels * length + segment % count * hop) * channels + line % channels;
  }
};

// A warp takes a segment.
extern "C" __global__ void __launch_bounds__(THREADS)
fourier_means(Batch batch, Segments segments, const Element* samples, c128* means) {
  i64 segment = thread_index() / 32, start = segments.start(segment);
  if (batch.skips(segment / (segments.count * segments.channels))) return;
  c128 sum = 0;
  for (i64 i = threadIdx.x % 32; i < segments.size; i += 32) {
    sum = sum + c128(samples[start + i * segments.channels]);
  }
  for (int step = 16; step; step /= 2) {
    auto next = [=](f64 part) { return __shfl_down_sync(WHOLE_WARP, part, step); };
    sum = sum + c128{next(sum.re), next(sum.im)};
  }
  if (threadIdx.x % 32 == 0) means[segment] = {sum.re / segments.size, sum.im / segments.size};
}

// Only the first `used` points of a segment have samples. `means` may be null.
extern "C" __global__ void __launch_bounds__(THREADS)
fourier_load(Batch batch, Segments segments, const Element* samples, const c128* means,
             const Real* window, i64 used) {
  i64 segment = thread_index() / segments.size, i = thread_index() % segments.size;
  i64 row = segment / (segments.count * segments.channels);
  if (row >= batch.rows) return;
  Bin point = 0;  // also in rows that are skipped, as cuFFT reads them all
  if (i < used && !batch.skips(row)) {
    c128 sample(samples[segments.start(segment) + i * segments.channels]);
    point = Bin(means ? sample - means[segment] : sample) * (window ? window[i] : Real(1));
  }
  segments.points[thread_index()] = point;
}

// A thread's place in the results, whose `bins` start at the transform's point `first`.
struct Place {
  i64 row, point;
  const Bin* in_first_segment;

  __device__ Place(const Segments& segments, i64 bins, i64 first) {
    i64 channels = segments.channels, line = thread_index() / channels;
    row = line / bins, point = (first + line % bins) % segments.size;
    i64 segment = (row * channels + thread_index() % channels) * segments.count;
    in_first_segment = segments.points + segment * segments.size + point;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
fourier_bins(Batch batch, Segments segments, i64 bins, i64 first, Bin* results) {
  Place place(segments, bins, first);
  if (!batch.skips(place.row)) results[thread_index()] = *place.in_first_segment;
}

// If it `folds`, a bin also gets the power of its negative frequency.
extern "C" __global__ void __launch_bounds__(THREADS)
fourier_power(Batch batch, Segments segments, i64 bins, i64 first, f64 scale, i64 folds,
              i64 in_decibels, Real* results) {
  Place place(segments, bins, first);
  if (batch.skips(place.row)) return;
  f64 sum = 0;
#pragma unroll 8
  for (i64 segment = 0; segment < segments.count; segment++) {
    c128 bin(place.in_first_segment[segment * segments.size]);
    sum += bin.re * bin.re + bin.im * bin.im;
  }
  sum *= folds && 2 * place.point % segments.size ? 2 * scale : scale;
  results[thread_index()] = in_decibels ? 10 * log10(sum) : sum;
}
