// Cuts each stream's samples into chunks of `size`, one starting every `hop`. A thread numbers a
// stream's chunks within the batch, and then a row's threads copy those that the row completes.
// Round r of `Items` takes the numbers from r times its capacity on.
#include "items.cuh"
#include "signal.cuh"

struct alignas(16) Chunk {  // its samples follow
  ItemHead head;
  i64 offset, time, gap;
};

struct Counter {  // of a stream
  i64 made, has_gap;
};

struct Share {  // the chunks that a row completes
  i64 number, count, seq, stream, has_gap;
};

__device__ inline i64 chunks_in(i64 samples, i64 size, i64 hop) {
  return samples < size ? 0 : (samples - size) / hop + 1;
}

extern "C" __global__ void __launch_bounds__(THREADS)
chunk_count(Batch batch, Signal signal, Items items, i64 size, i64 hop, const bool* gaps,
            Counter* counters, Share* shares) {
  Walker walker{batch};
  if (walker.is_spare()) return;
  if (items.round > 0) {
    i64 left = 0, done = items.round * items.capacity;
    walker.for_each_row([&](int row) {
      Share share = shares[row];
      i64 past = share.number + share.count - done;
      if (past > 0) left += minimum(past, share.count);
    });
    atomicAdd(items.asked, u32(left));
    return;
  }
  Counter counter = counters[walker.slot()];
  i64 total = 0;
  signal.link_rows(walker, [&](int row, i64 position) {
    i64 count = chunks_in(position + signal.length, size, hop) - chunks_in(position, size, hop);
    counter.has_gap |= gaps[row];
    shares[row] = {total, count, counter.made, walker.stream, counter.has_gap};
    total += count, counter.made += count;
    if (count) counter.has_gap = false;
  });
  counters[walker.slot()] = counter;
  if (!total) return;
  i64 first = atomicAdd(items.asked, u32(total));
  walker.for_each_row([&](int row) { shares[row].number += first; });
}

// `period` is the nanoseconds from one sample to the next.
extern "C" __global__ void __launch_bounds__(THREADS)
chunk_copy(Batch batch, Signal signal, Items items, i64 size, i64 hop, const Share* shares,
           const i64* times, f64 period, i64 threads) {
  i64 row = thread_index() / threads;
  if (batch.skips(row)) return;
  Share share = shares[row];
  Link link = signal.links[row];
  i64 before = chunks_in(link.position, size, hop);
  i64 channels = signal.channels, elements = size * channels;
  i64 number = share.number - items.round * items.capacity;
  i64 begin = number < 0 ? -number : 0, end = minimum(share.count, items.capacity - number);
  for (i64 i = begin * elements + thread_index() % threads; i < end * elements; i += threads) {
    i64 k = i / elements, element = i % elements, offset = (before + k) * hop;
    i64 start = offset - link.position;
    Chunk* chunk = &items.at<Chunk>(number + k);
    reinterpret_cast<Element*>(chunk + 1)[element] =
        signal.at(row, link, start + element / channels, element % channels);
    if (element > 0) continue;
    ItemHead head{i32(row), i32(share.stream), share.seq + k};
    *chunk = {head, offset, times[row] + i64(rint(start * period)), share.has_gap && k == 0};
  }
}

// Later rounds still need the old samples.
extern "C" __global__ void __launch_bounds__(THREADS)
chunk_keep(Batch batch, Signal signal, Items items) {
  if (*items.asked <= items.capacity) signal.keep_samples(batch);
}
