// A stream's samples as one line, across its rows and batches.
//
// A row holds `length` samples of `channels` elements. Earlier samples lie in the stream's earlier
// rows of the batch, or else in its state: a ring of the last `depth`, by position. `link_rows`
// tells each row where it stands, after which all samples can be worked on side by side.
// `keep_samples` comes last, and brings the ring up to date.
#pragma once
#include "batch.cuh"

struct Link {
  i64 position;  // of the row's first sample, since its signal began
  i32 slot, place;  // of its stream's state, and its own in `line`
  i64 rank;  // how many rows of its stream come before it in the batch
};

struct Signal {
  const Element* samples;
  const bool* restarts;
  i64 length, channels, depth;
  Element* rings;
  i64* positions;  // by slot
  Link* links;     // by row
  i32* line;       // the active rows, stream by stream
  i32* lasts;      // by stream: its last active row, or -1

  // For a thread that has a stream to itself. `visit` gets each row and its position.
  template <class F> __device__ void link_rows(const Walker& walker, F visit) const {
    i32 slot = walker.slot(), begin = walker.begin(), rank = 0, last = -1;
    i64 position = positions[slot];
    walker.for_each_row([&](int row) {
      if (restarts[row]) position = 0;
      links[row] = {position, slot, begin + rank, rank};
      line[begin + rank++] = last = row;
      visit(row, position);
      position += length;
    });
    positions[slot] = position, lasts[walker.stream] = last;
  }

  // Sample i, counted from the row's first. It must be neither before the signal's start, nor
  // before -depth. `run` gets how many samples lie in one piece and end with it.
  __device__ const Element* find(i64 row, const Link& link, i64 i, i64& run) const {
    if (i < 0) {
      i64 back = (length - 1 - i) / length;
      if (back > link.rank) {
        run = (link.position + i) % depth + 1;
        return rings + (link.slot * depth + run - 1) * channels;
      }
      row = line[link.place - back], i += back * length;
    }
    run = i + 1;
    return samples + (row * length + i) * channels;
  }

  __device__ Element at(i64 row, const Link& link, i64 i, i64 channel = 0) const {
    i64 run;
    return find(row, link, i, run)[channel];
  }

  // For a thread for each element of each stream's ring.
  __device__ void keep_samples(const Batch& batch) const {
    Walker walker{batch, depth * channels};
    if (walker.is_spare() || lasts[walker.stream] < 0) return;
    i64 row = lasts[walker.stream];
    i64 i = length - depth + walker.element / channels, channel = walker.element % channels;
    Link link = links[row];
    if (link.position + i < 0 || i < -link.rank * length) return;
    i64 place = link.slot * depth + (link.position + i) % depth;
    rings[place * channels + channel] = at(row, link, i, channel);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) signal_link(Batch batch, Signal signal) {
  if (Walker walker{batch}; !walker.is_spare()) signal.link_rows(walker, [](int, i64) {});
}

extern "C" __global__ void __launch_bounds__(THREADS) signal_keep(Batch batch, Signal signal) {
  signal.keep_samples(batch);
}
