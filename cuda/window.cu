// Tumbling windows by event time. A thread walks one stream's rows in order, so sums are added as
// on the CPU. A stream has a ring of OPEN windows: as many as `lateness` can leave open at once.
#include "batch.cuh"
#include "picture.cuh"

struct Window {
  i64 seq, start, rows, count;
  f64 sum, least, greatest;
};

struct Clock {
  i64 started, oldest_open, emitted;
};

__device__ inline i64 floored(i64 a, i64 b) { return a / b - (a % b < 0); }

extern "C" __global__ void __launch_bounds__(THREADS)
window(Batch batch, const i64* times, Window* closed, i32* lengths, bool* late, Window* rings,
       Clock* clocks, i64 every, i64 lateness) {
  i64 stream = thread_index();
  if (stream >= batch.streams) return;
  Window* ring = rings + i64(batch.slots[stream]) * OPEN;
  auto window_at = [&](i64 index) -> Window& { return ring[index - floored(index, OPEN) * OPEN]; };
  Clock clock = clocks[batch.slots[stream]];

  for (int i = batch.starts[stream]; i < batch.starts[stream + 1]; i++) {
    i64 row = batch.order[i];
    if (batch.skips(row)) continue;
    i64 index = floored(times[row], every), oldest_open = floored(times[row] - lateness, every);
    if (!clock.started) clock = {1, oldest_open, 0};

    int length = 0;
    for (i64 old = clock.oldest_open; old < min(oldest_open, clock.oldest_open + OPEN); old++) {
      Window& done = window_at(old);
      if (done.rows == 0) continue;
      done.seq = clock.emitted++;
      closed[row * OPEN + length++] = done;
      done = {};
    }
    lengths[row] = length;
    clock.oldest_open = max(clock.oldest_open, oldest_open);
    late[row] = index < clock.oldest_open;
    if (index < clock.oldest_open) continue;

    Window& open = window_at(index);
    open.start = index * every;
    open.rows++;
    f64 value = picture(batch, row).open({0, 0, 1, 1})(0, 0, ONE)[0][0];
    if (value != value) continue;
    open.least = open.count ? minimum(open.least, value) : value;
    open.greatest = open.count ? maximum(open.greatest, value) : value;
    open.sum += value;
    open.count++;
  }
  clocks[batch.slots[stream]] = clock;
}
