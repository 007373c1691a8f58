// Groups a large batch's rows by stream, so that the host never looks at them.
//
// Each row's key is looked up in a copy of the host's hash table. A stable radix sort then orders
// the pairs of stream id and row, a byte of the id at a time. A warp takes a tile of consecutive
// pairs, and ranks equal digits by voting, so nothing depends on the order of atomics.
#include "common.cuh"

constexpr int TILE = 1024, DIGITS = THREADS, WARPS = THREADS / 32;

struct alignas(16) Entry {  // as in key_table.py
  i64 key, id;
};

struct alignas(8) Pair {
  u32 id, row;
};

__device__ inline int lane() { return threadIdx.x % 32; }
__device__ inline u32 lanes_before() { return (1u << lane()) - 1; }
__device__ inline int own_tile() { return blockIdx.x * WARPS + threadIdx.x / 32; }

// `visit` gets each place of the warp's tile, 32 at a time, and whether there is a pair.
template <class F> __device__ inline void for_each_place(i64 rows, F visit) {
  int start = own_tile() * TILE;
  for (int at = start; at < start + TILE && at < rows; at += 32) {
    visit(at + lane(), at + lane() < rows);
  }
}

// The sum of the values of the block's earlier threads.
__device__ inline u32 sum_before(u32 value, u32& total) {
  __shared__ u32 warps[WARPS];
  u32 sum = value;
  for (int step = 1; step < 32; step *= 2) {
    u32 other = __shfl_up_sync(WHOLE_WARP, sum, step);
    if (lane() >= step) sum += other;
  }
  __syncthreads();
  if (lane() == 31) warps[threadIdx.x / 32] = sum;
  __syncthreads();
  total = 0;
  for (int warp = 0; warp < WARPS; warp++) {
    if (warp == threadIdx.x / 32) sum += total;
    total += warps[warp];
  }
  return sum - value;
}

// A key that isn't in the table gets the id `unknown`, which sorts last.
extern "C" __global__ void __launch_bounds__(THREADS)
find(i64 rows, const i64* keys, const Entry* table, i64 bits, u64 factor, i64 unknown, Pair* pairs,
     bool* is_unknown) {
  u32 row = blockIdx.x * THREADS + threadIdx.x;
  if (row >= rows) return;
  i64 key = keys[row];
  u64 mixed = u64(key) * factor;
  u32 place = (mixed ^ mixed >> 32) * factor >> (64 - bits);
  Entry entry = table[place];
  while (entry.id >= 0 && entry.key != key) entry = table[++place & ((1u << bits) - 1)];
  pairs[row] = {u32(entry.id < 0 ? unknown : entry.id), row};
  is_unknown[row] = entry.id < 0;
}

// `counts` has a line for each digit, and in it a number for each tile.
extern "C" __global__ void __launch_bounds__(THREADS)
count_digits(i64 rows, i64 tiles, i64 shift, const Pair* pairs, u32* counts) {
  __shared__ u32 seen[WARPS][DIGITS];
  for (int warp = 0; warp < WARPS; warp++) seen[warp][threadIdx.x] = 0;
  __syncthreads();
  for_each_place(rows, [&](int at, bool is_there) {
    if (is_there) atomicAdd(&seen[threadIdx.x / 32][(pairs[at].id >> shift) % DIGITS], 1u);
  });
  __syncthreads();
  for (int warp = 0, tile = blockIdx.x * WARPS; warp < WARPS && tile < tiles; warp++, tile++) {
    counts[threadIdx.x * tiles + tile] = seen[warp][threadIdx.x];
  }
}

// A block replaces each number of its line with the sum of those before it.
extern "C" __global__ void __launch_bounds__(THREADS) scan(i64 tiles, u32* counts, u32* totals) {
  u32 *line = counts + blockIdx.x * tiles, sum = 0, total;
  for (int start = 0; start < tiles; start += THREADS, sum += total) {
    int at = start + threadIdx.x;
    u32 before = sum_before(at < tiles ? line[at] : 0, total);
    if (at < tiles) line[at] = sum + before;
  }
  if (threadIdx.x == 0) totals[blockIdx.x] = sum;
}

extern "C" __global__ void __launch_bounds__(THREADS)
scatter(i64 rows, i64 tiles, i64 shift, const Pair* pairs, const u32* counts, const u32* totals,
        Pair* sorted) {
  __shared__ u32 next[WARPS][DIGITS];
  u32 total, first = sum_before(totals[threadIdx.x], total);
  for (int warp = 0, tile = blockIdx.x * WARPS; warp < WARPS && tile < tiles; warp++, tile++) {
    next[warp][threadIdx.x] = first + counts[threadIdx.x * tiles + tile];
  }
  __syncthreads();
  u32* own = next[threadIdx.x / 32];
  for_each_place(rows, [&](int at, bool is_there) {
    Pair pair = is_there ? pairs[at] : Pair{};
    u32 digit = is_there ? (pair.id >> shift) % DIGITS : DIGITS;
    u32 alike = __match_any_sync(WHOLE_WARP, digit), rank = __popc(alike & lanes_before());
    if (is_there) sorted[own[digit] + rank] = pair;
    __syncwarp();
    if (is_there && rank == 0) own[digit] += __popc(alike);
    __syncwarp();
  });
}

__device__ inline bool starts_group(const Pair* pairs, int at) {
  return at == 0 || pairs[at].id != pairs[at - 1].id;
}

extern "C" __global__ void __launch_bounds__(THREADS)
count_groups(i64 rows, i64 tiles, const Pair* pairs, u32* counts) {
  u32 count = 0;
  for_each_place(rows, [&](int at, bool is_there) {
    count += __popc(__ballot_sync(WHOLE_WARP, is_there && starts_group(pairs, at)));
  });
  if (lane() == 0 && own_tile() < tiles) counts[own_tile()] = count;
}

// `order` and `starts` are those of batch.cuh.
extern "C" __global__ void __launch_bounds__(THREADS)
list_groups(i64 rows, i64 tiles, const Pair* pairs, const u32* counts, i32* order, i32* starts,
            i32* ids) {
  u32 group = own_tile() < tiles ? counts[own_tile()] : 0;
  for_each_place(rows, [&](int at, bool is_there) {
    bool is_first = is_there && starts_group(pairs, at);
    u32 firsts = __ballot_sync(WHOLE_WARP, is_first), own = group + __popc(firsts & lanes_before());
    if (is_first) starts[own] = at, ids[own] = pairs[at].id;
    if (is_there) order[at] = pairs[at].row;
    if (at == rows - 1) starts[own + is_first] = rows;
    group += __popc(firsts);
  });
}

// From pinned memory.
extern "C" __global__ void __launch_bounds__(THREADS) fetch(i64 count, const i32* from, i32* to) {
  u32 at = blockIdx.x * THREADS + threadIdx.x;
  if (at < count) to[at] = from[at];
}
