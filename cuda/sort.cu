// A stable sort of each row's lines of items, or of as much as gives their first few.
//
// Each item becomes an entry whose key orders as an unsigned integer, so one kernel serves every
// type. CUB sorts tiles of entries, which hold several lines if those are short. Then runs are
// merged in pairs: a thread finds its entry's place by a search of the other run.
#include <cub/block/block_merge_sort.cuh>

#include "batch.cuh"

constexpr int EACH = 4, TILE = THREADS * EACH;

struct alignas(16) Entry {
  u64 key;
  u32 index, line;  // the line counts within a tile

  __device__ bool operator<(const Entry& other) const {
    if (line != other.line) return line < other.line;
    return key != other.key ? key < other.key : index < other.index;
  }
};

struct Lines {
  const u8* items;
  const i32* found;  // how many of a table's items are real; null for an array
  i64 count, length, item_bytes;
  i64 padded;  // entries for a line: a power of two up to a tile, or else whole tiles

  __device__ i64 offered(i64 row) const { return found ? found[row] : length; }
  __device__ const u8* item(i64 line, i64 index) const {
    return items + (line * length + index) * item_bytes;
  }
};

struct Field {
  i64 offset, bytes, kind, descends;  // the kind is NumPy's letter

  // NaN comes last in either direction, and -0 equals 0.
  __device__ u64 key(const u8* item) const {
    u64 bits = 0, sign = 1ull << (8 * bytes - 1);
    for (int i = 0; i < bytes; i++) bits |= u64(item[offset + i]) << 8 * i;
    if (kind == 'i') bits ^= sign;
    if (kind == 'f') {
      u64 size = bits & ~sign, infinity = bytes == 4 ? 0xffull << 23 : 0x7ffull << 52;
      if (size > infinity) return ~0ull;
      bits = bits & sign ? sign - size : sign + size;
    }
    return descends ? ~bits : bits;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
sort_tiles(Batch batch, Lines lines, Field field, Entry* entries) {
  using Sort = cub::BlockMergeSort<Entry, THREADS, EACH>;
  __shared__ Sort::TempStorage storage;
  i64 first = thread_index() * EACH, line = first / lines.padded, row = line / lines.count;
  bool is_active = !batch.skips(row);
  i64 real = is_active ? minimum(lines.offered(row), lines.length) : 0;
  Entry own[EACH];
#pragma unroll
  for (int i = 0; i < EACH; i++) {
    i64 index = first % lines.padded + i;
    u64 key = index < real ? field.key(lines.item(line, index)) : ~0ull;
    own[i] = {key, u32(index), u32(threadIdx.x * EACH / lines.padded)};
  }
  Sort(storage).Sort(own, [](const Entry& a, const Entry& b) { return a < b; });
  if (!is_active) return;
#pragma unroll
  for (int i = 0; i < EACH; i++) entries[first + i] = own[i];
}

// Runs start every `width` entries. The first `live` of each count, and `wanted` of the result.
extern "C" __global__ void __launch_bounds__(THREADS)
sort_merge(Batch batch, Lines lines, i64 width, i64 live, i64 runs, i64 wanted, const Entry* from,
           Entry* to) {
  i64 rank = thread_index() % live, run = thread_index() / live % runs;
  i64 line = thread_index() / live / runs;
  if (batch.skips(line / lines.count) || run * width + rank >= lines.padded) return;
  from += line * lines.padded, to += line * lines.padded;
  Entry own = from[run * width + rank];
  i64 other = (run ^ 1) * width, low = 0, high = minimum(live, lines.padded - other);
  while (low < high) {
    i64 middle = (low + high) / 2;
    if (from[other + middle] < own) low = middle + 1;
    else high = middle;
  }
  if (rank + low < wanted) to[(run & ~1) * width + rank + low] = own;
}

// A result has `wanted` items for each line. If `head` isn't 0, each starts with its index, and
// with its frequency if there is room for that.
extern "C" __global__ void __launch_bounds__(THREADS)
sort_gather(Batch batch, Lines lines, const Entry* entries, i64 wanted, i64 head, f64 origin,
            f64 rate, i64 result_bytes, u8* results, i32* found) {
  i64 line = thread_index() / wanted, rank = thread_index() % wanted, row = line / lines.count;
  if (batch.skips(row)) return;
  i64 real = lines.offered(row);
  // A table that overflowed stays marked as such.
  if (thread_index() % (wanted * lines.count) == 0) {
    found[row] = real > lines.length ? real : minimum(real, wanted);
  }
  if (rank >= real) return;
  i64 index = entries[line * lines.padded + rank].index;
  u8* result = results + thread_index() * result_bytes;
  if (head > 0) reinterpret_cast<i64*>(result)[0] = index;
  if (head > 8) reinterpret_cast<f64*>(result)[1] = origin + index / rate;
  const u8* item = lines.item(line, index);
  if (lines.item_bytes % 4) {
    for (int i = 0; i < lines.item_bytes; i++) result[head + i] = item[i];
  } else {
    for (int i = 0; i < lines.item_bytes; i += 4) {
      *reinterpret_cast<u32*>(result + head + i) = *reinterpret_cast<const u32*>(item + i);
    }
  }
}
