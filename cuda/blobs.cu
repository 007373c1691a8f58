// The 8-connected components of a mask, and their boxes.
//
// The mask is first packed into words of 32 pixels. From then on a thread takes a word, and the
// unit of work is a run: neighbouring set pixels within a word. Empty words cost one load. Runs are
// joined by union-find, always under the earlier one, so a blob's root is its first run in raster
// order, and counting roots in that order gives each blob its place in the table.
#include "batch.cuh"
#include "picture.cuh"

struct Blob {
  i32 x, y, width, height, area;
  f64 cx, cy;
};

struct Extent {
  i32 left, top, right, bottom, area;
  u64 sum_x, sum_y;
};

constexpr int RUNS = 16;  // the most that a word can hold; run r of word w is numbered w * RUNS + r

struct Run {
  int id, start, length;
};

// One row's working memory.
struct Runs {
  int across, lines, words;
  u32* bits;
  int* parents;
  int* sizes;  // at a root: first its area, and later its place in the table, or -1

  __device__ Runs(const Batch& batch, int* memory, i64 row) {
    Size size = picture(batch, 0).size;
    across = divide_up(size.width, 32), lines = size.height, words = across * lines;
    memory += row * words * (1 + 2 * RUNS);
    bits = reinterpret_cast<u32*>(memory);
    parents = memory + words;
    sizes = parents + words * RUNS;
  }

  // Ids are interleaved in memory, as most words have one run or none.
  __device__ int place(int id) const { return id % RUNS * words + id / RUNS; }
  __device__ volatile int& parent(int id) const { return parents[place(id)]; }
  __device__ int& size(int id) const { return sizes[place(id)]; }

  __device__ static u32 starts(u32 word) { return word & ~(word << 1); }

  // Of the word `set`, the first run that starts in `left`.
  __device__ static Run first_run(int id, u32 set, u32 left) {
    int start = __ffs(left) - 1;
    return {id, start, __ffsll(~u64(set >> start)) - 1};
  }

  template <class F> __device__ void for_each(int word, F visit) const {
    u32 set = bits[word];
    int id = word * RUNS;
    for (u32 left = starts(set); left; left &= left - 1) visit(first_run(id++, set, left));
  }

  // The run of a set pixel. `bit` may be just outside the word.
  __device__ int run_at(int word, int bit) const {
    word += bit >> 5, bit &= 31;
    return word * RUNS + __popc(starts(bits[word]) << (31 - bit)) - 1;
  }

  __device__ int root(int id) const {
    for (int up; (up = parent(id)) != id; id = up) {
      // Only roots are ever linked, so skipping a generation is safe at any time.
      if (int above = parent(up); above != up) parent(id) = above;
    }
    return id;
  }

  __device__ void join(int a, int b) const {
    for (a = root(a), b = root(b); a != b; a = root(a), b = root(b)) {
      int later = maximum(a, b);
      if (atomicCAS(&parents[place(later)], later, minimum(a, b)) == later) return;
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) blobs_pack(Batch batch, int* memory) {
  Tiles tiles{picture(batch, 0).size};
  int row = blockIdx.x / tiles.count();
  if (batch.skips(row)) return;
  Region tile = tiles[blockIdx.x % tiles.count()];
  auto read = picture(batch, row).open(tile);
  Runs runs(batch, memory, row);

  // Eight neighbouring threads make a word. All take part in the shuffles, also those outside.
  constexpr int STRIPS = TILE_WIDTH / WIDE, SHARERS = 32 / WIDE;
  int x = tile.x + threadIdx.x % STRIPS * WIDE, share = threadIdx.x % SHARERS;
  for (int first = 0; first < tile.height; first += THREADS / STRIPS) {
    int line = first + threadIdx.x / STRIPS;
    u32 bits = 0;
    if (line < tile.height && x < tiles.size.width) {
      auto strip = read(x, tile.y + line, WIDE);
#pragma unroll
      for (int k = 0; k < WIDE; k++) {
        bool set = false;
        for (int c = 0; c < CHANNELS; c++) set |= strip[k][c] != 0;
        bits |= u32(set && x + k < tiles.size.width) << share * WIDE + k;
      }
    }
    for (int step = 1; step < SHARERS; step *= 2) bits |= __shfl_xor_sync(WHOLE_WARP, bits, step);
    if (line >= tile.height || x - share * WIDE >= tiles.size.width) continue;
    int word = (tile.y + line) * runs.across + x / 32;
    if (share == 0) runs.bits[word] = bits;
    for (int run = share; run < __popc(Runs::starts(bits)); run += SHARERS) {
      int id = word * RUNS + run;
      runs.parent(id) = id, runs.size(id) = 0;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) blobs_join(Batch batch, int* memory) {
  u32 words = Runs(batch, memory, 0).words, i = thread_index();
  if (batch.skips(i / words)) return;
  Runs runs(batch, memory, i / words);
  int word = i % words, up = word - runs.across;
  u32 set = runs.bits[word];
  if (!set) return;
  bool has_left = word % runs.across > 0, has_right = (word + 1) % runs.across > 0;
  u64 above = 0;  // 34 pixels, from the one at the upper left
  if (up >= 0) {
    above = u64(runs.bits[up]) << 1;
    if (has_left) above |= runs.bits[up - 1] >> 31;
    if (has_right) above |= u64(runs.bits[up + 1] & 1) << 33;
  }
  runs.for_each(word, [&](Run run) {
    u64 touching = above & ((4ull << run.length) - 1) << run.start;
    // Neighbours above are joined to each other already, so the one straight above will do.
    if (touching % 4 == 3 && run.start == 0) touching--;
    for (u64 left = touching & ~(touching << 1); left; left &= left - 1) {
      runs.join(run.id, runs.run_at(up, __ffsll(left) - 2));
    }
  });
  // If a pixel above touches both ends, they are joined through it.
  bool goes_left = has_left && (set & runs.bits[word - 1] >> 31);
  if (goes_left && above % 4 == 0) runs.join(word * RUNS, runs.run_at(word, -1));
}

// The lanes of a warp that add to the same place as the first, and let it do so for them all. A
// large blob has thousands of runs, whose atomics would otherwise queue up at one address.
struct Pool {
  bool is_member, is_first;

  __device__ Pool(const void* place) {
    int first = __ffs(__ballot_sync(WHOLE_WARP, place != nullptr)) - 1;
    is_member = __shfl_sync(WHOLE_WARP, u64(place), maximum(first, 0)) == u64(place) && place;
    is_first = threadIdx.x % 32 == first;
  }

  __device__ bool must_add() const { return is_first || !is_member; }

  template <class T, class F> __device__ T combined(T own, T nothing, F combine) const {
    T all = is_member ? own : nothing;
    for (int step = 16; step; step /= 2) all = combine(all, __shfl_xor_sync(WHOLE_WARP, all, step));
    return is_member ? all : own;
  }
  template <class T> __device__ T sum(T own) const {
    return combined(own, T(0), [](T a, T b) { return a + b; });
  }
  __device__ int most(int own) const {
    return combined(own, LOWEST<i32>, [](int a, int b) { return maximum(a, b); });
  }
};

// Calls visit(runs, row, word, run) with the whole warp, until every word's runs are done. A lane
// that has none left gets a length of 0.
template <class F> __device__ inline void for_each_run(const Batch& batch, int* memory, F visit) {
  u32 words = Runs(batch, memory, 0).words, i = thread_index(), row = i / words, word = i % words;
  Runs runs(batch, memory, row);
  u32 set = batch.skips(row) ? 0 : runs.bits[word];
  int id = word * RUNS;
  for (u32 left = Runs::starts(set); __any_sync(WHOLE_WARP, left); left &= left - 1) {
    visit(runs, i64(row), int(word), left ? Runs::first_run(id++, set, left) : Run{});
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) blobs_weigh(Batch batch, int* memory) {
  for_each_run(batch, memory, [](const Runs& runs, i64, int, Run run) {
    int* area = nullptr;
    if (run.length) {
      int root = runs.root(run.id);
      runs.parent(run.id) = root;
      area = &runs.size(root);
    }
    Pool pool(area);
    int length = pool.sum(run.length);
    if (area && pool.must_add()) atomicAdd(area, length);
  });
}

// A warp's line of a row. It counts the blobs that start there, and then numbers them.
struct Line {
  i64 row;
  int y, lane;
  Runs runs;

  __device__ Line(const Batch& batch, int* memory)
      : row(thread_index() / 32 / Runs(batch, memory, 0).lines),
        y(thread_index() / 32 % Runs(batch, memory, 0).lines),
        lane(threadIdx.x % 32), runs(batch, memory, row) {}

  // Calls visit(size) for each root in this lane's word of the 32 from `first` on.
  template <class F> __device__ void for_each_root(int first, F visit) const {
    if (first + lane >= runs.across) return;
    runs.for_each(y * runs.across + first + lane, [&](Run run) {
      if (runs.parent(run.id) == run.id) visit(runs.size(run.id));
    });
  }

  // The sum over this lane and those before it.
  __device__ int running_total(int value) const {
    for (int step = 1; step < 32; step *= 2) {
      int before = __shfl_up_sync(WHOLE_WARP, value, step);
      if (lane >= step) value += before;
    }
    return value;
  }

  __device__ int total(int own) const { return __shfl_sync(WHOLE_WARP, running_total(own), 31); }
};

extern "C" __global__ void __launch_bounds__(THREADS)
blobs_count(Batch batch, int* memory, int* counts, Parameter least, Parameter most) {
  Line line(batch, memory);
  if (batch.skips(line.row)) return;
  int count = 0;
  for (int first = 0; first < line.runs.across; first += 32) {
    line.for_each_root(first, [&](int& size) {
      bool is_wanted = size >= least[line.row] && size <= most[line.row];
      count += is_wanted;
      if (!is_wanted) size = -1;
    });
  }
  count = line.total(count);
  if (line.lane == 0) counts[line.row * line.runs.lines + line.y] = count;
}

extern "C" __global__ void __launch_bounds__(THREADS)
blobs_number(Batch batch, int* memory, const int* counts, Extent* extents, i32* found,
             i64 capacity) {
  Line line(batch, memory);
  if (batch.skips(line.row)) return;
  counts += line.row * line.runs.lines;
  bool is_last = line.y == line.runs.lines - 1;
  if (!counts[line.y] && !is_last) return;
  int earlier = 0;
  for (int y = line.lane; y < line.y; y += 32) earlier += counts[y];
  earlier = line.total(earlier);
  if (is_last && line.lane == 0) found[line.row] = earlier + counts[line.y];

  for (int first = 0; first < line.runs.across; first += 32) {
    int count = 0;
    line.for_each_root(first, [&](int size) { count += size >= 0; });
    int next = earlier + line.running_total(count) - count;
    earlier += line.total(count);
    line.for_each_root(first, [&](int& size) {
      bool kept = size >= 0 && next < capacity;
      if (kept) extents[line.row * capacity + next] = {HIGHEST<i32>, line.y, 0, 0, size, 0, 0};
      size = kept ? next++ : -1;
    });
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
blobs_measure(Batch batch, int* memory, Extent* extents, i64 capacity) {
  for_each_run(batch, memory, [&](const Runs& runs, i64 row, int word, Run run) {
    int place = run.length ? runs.size(runs.root(run.id)) : -1;
    Extent* extent = place < 0 ? nullptr : extents + row * capacity + place;
    int x = word % runs.across * 32 + run.start, y = word / runs.across;
    Pool pool(extent);
    int left = -pool.most(-x), right = pool.most(x + run.length), bottom = pool.most(y + 1);
    u64 sum_x = pool.sum(u64(2 * x + run.length - 1) * run.length / 2);
    u64 sum_y = pool.sum(u64(y) * run.length);
    if (!extent || !pool.must_add()) return;
    atomicMin(&extent->left, left);
    atomicMax(&extent->right, right);
    atomicMax(&extent->bottom, bottom);
    atomicAdd(&extent->sum_x, sum_x);
    atomicAdd(&extent->sum_y, sum_y);
  });
}

extern "C" __global__ void __launch_bounds__(THREADS)
blobs_report(Batch batch, const Extent* extents, const i32* found, Blob* table, i64 capacity) {
  i64 i = thread_index(), row = i / capacity;
  if (batch.skips(row) || i % capacity >= found[row]) return;
  Extent e = extents[i];
  table[i] = {e.left, e.top, e.right - e.left, e.bottom - e.top, e.area,
              f64(e.sum_x) / e.area, f64(e.sum_y) / e.area};
}
