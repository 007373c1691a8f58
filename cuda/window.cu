// Windows. A stream keeps a ring of entries, each of which sums up one pane of time.
//
// First a clock, one thread for each stream, writes a script: the entry that each row goes into,
// and the windows that come out between rows. Then a thread for each stream and element follows
// it. Rows are added in order, so sums don't depend on batches. window_clocks.py has the same
// clocks, and says why they are as they are.
#include "batch.cuh"
#include "items.cuh"
#include "quantile.cuh"
#include "summary.cuh"

struct Window {  // then LABEL bytes, and (FIELDS + QUANTILES) x elements values
  ItemHead head;
  i64 start, end;
  i32 position, next;           // it comes before this place in `order`; the stream's next window
  i32 entry, entries, cleared;  // it sums up so many from `entry` on, and is the last use of some
};

struct Progress {  // of one stream in this round
  i32 begin, end, first_window;
};

__device__ inline i64 floored(i64 a, i64 b) { return a / b - (a % b < 0); }

struct Script {
  Items items;
  Walker walker;
  Progress& progress;
  int position = items.round ? progress.end : walker.begin();
  i32* link = &progress.first_window;

  // `step` gives false if a window had no room. It then gets the same row in the next round.
  template <class F> __device__ void write(i32* entries, F step) {
    progress.begin = position;
    for (int end = walker.end(); position < end; position++) {
      int row = walker.batch.order[position], entry = -1;
      if (!walker.batch.skips(row) && !step(row, entry)) break;
      entries[position] = entry;
    }
    progress.end = position;
    *link = -1;
  }

  __device__ Window* emit(i64& seq, i64 start, i64 end, int entry, int entries, int cleared) {
    int number = items.take();
    if (number < 0) return nullptr;
    Window& window = items.at<Window>(number);
    ItemHead head{walker.batch.order[position], i32(walker.stream), seq++};
    window = {head, start, end, position, -1, entry, entries, cleared};
    *link = number, link = &window.next;
    return &window;
  }
};

struct Panes {
  i64 length, stride, span, lateness, jump, patience, ring;
};

struct TimeClock {
  i64 support, behind, latest, open, next, newest, offset, spare, suspect, emitted;
};

constexpr i64 FOR_EVER = 1ll << 62, LAST_TIME = 9100000000000000000ll;

extern "C" __global__ void __launch_bounds__(THREADS)
window_by_time(Batch batch, Items items, Progress* progress, i32* entries, const i64* times,
               Panes panes, TimeClock* clocks, bool* all_filled, bool* late) {
  Walker walker{batch};
  if (walker.is_spare()) return;
  Script script{items, walker, progress[walker.stream]};
  TimeClock clock = clocks[walker.slot()];
  bool* filled = all_filled + walker.slot() * panes.ring;

  auto wrapped = [&](i64 number) { return int(number - floored(number, panes.ring) * panes.ring); };
  auto entry_of = [&](i64 pane) { return wrapped(pane + clock.offset); };
  auto first_window = [&](i64 open) {
    return (floored(open - panes.span, panes.stride) + 1) * panes.stride;
  };
  auto emit = [&](i64 pane, int entry, int count, int cleared) {
    i64 start = pane * panes.length, end = start + panes.span * panes.length;
    return script.emit(clock.emitted, start, end, entry, count, cleared);
  };
  auto close = [&](i64 open) {
    for (; clock.next + panes.span <= open && clock.next <= clock.newest;) {
      int entry = entry_of(clock.next), count = minimum(panes.span, clock.newest - clock.next + 1);
      int cleared = minimum<i64>(panes.stride, count), empty = 0;
      while (empty < count && !filled[wrapped(entry + empty)]) empty++;
      if (empty < count && !emit(clock.next, entry, count, cleared)) return false;
      for (int i = 0; i < cleared; i++) filled[wrapped(entry + i)] = false;
      clock.next += panes.stride;
    }
    return true;
  };
  auto restart = [&](i64 time) {
    clock.latest = time, clock.open = floored(time - panes.lateness, panes.length);
    clock.next = first_window(clock.open), clock.newest = clock.next - 1;
    clock.support = clock.behind = 0;
  };
  auto accept = [&](i64 pane) {
    clock.newest = maximum(clock.newest, pane), clock.support++;
    filled[entry_of(pane)] = true;
    return entry_of(pane);
  };

  i64 low = 0, high = 0;  // rows from `low` up to `high` just go where the last one went
  int last_entry = 0;
  script.write(entries, [&](int row, int& entry) {
    i64 time = minimum(maximum(times[row], -LAST_TIME), LAST_TIME);
    late[row] = false;
    if (low <= time && time < high) {
      clock.latest = maximum(clock.latest, time), clock.support++, entry = last_entry;
      return true;
    }
    high = low;
    if (clock.spare) {
      i64 pane = floored(clock.suspect, panes.length);
      if (time > clock.latest + panes.jump / 2) {
        if (!close(FOR_EVER)) return false;
        restart(clock.suspect);
        clock.offset = wrapped(clock.spare - 1 - pane);
        accept(pane);
      } else {
        if (!emit(floored(pane, panes.stride) * panes.stride, clock.spare - 1, 1, 1)) return false;
        filled[clock.spare - 1] = false;
      }
      clock.spare = 0;
    }
    bool is_far_behind = time < clock.latest - panes.jump;
    if (is_far_behind && clock.behind < minimum(clock.support, panes.patience)) {
      clock.behind++;
      return late[row] = true;
    }
    if (is_far_behind && clock.support && !close(FOR_EVER)) return false;
    if (is_far_behind || !clock.support) restart(time);
    clock.behind = 0;
    if (time > clock.latest + panes.jump) {
      entry = entry_of(clock.next - 1);
      clock.spare = entry + 1, clock.suspect = time, filled[entry] = true;
      return true;
    }
    i64 pane = floored(time, panes.length);
    i64 open = maximum(clock.open, floored(time - panes.lateness, panes.length));
    if (!close(open)) return false;
    clock.latest = maximum(clock.latest, time), clock.open = open;
    clock.next = maximum(clock.next, first_window(open));
    if (pane < open) return late[row] = true;
    entry = last_entry = accept(pane);
    low = pane * panes.length;
    high = minimum(low + panes.length, (open + 1) * panes.length + panes.lateness);
    return true;
  });
  clocks[walker.slot()] = clock;
}

struct RunClock {
  i64 rows, start, end, emitted;
};

// A window is `most` rows, or a run of rows with one label.
extern "C" __global__ void __launch_bounds__(THREADS)
window_by_run(Batch batch, Items items, Progress* progress, i32* entries, const i64* times,
              i64 most, RunClock* clocks, const u64* labels, u64* open_labels) {
  constexpr int LABEL_WORDS = LABEL / 8;
  Walker walker{batch};
  if (walker.is_spare()) return;
  Script script{items, walker, progress[walker.stream]};
  RunClock clock = clocks[walker.slot()];
  u64* open_label = open_labels + walker.slot() * LABEL_WORDS;

  script.write(entries, [&](int row, int& entry) {
    const u64* label = labels + i64(row) * LABEL_WORDS;
    bool differs = false;
    for (int i = 0; i < LABEL_WORDS; i++) differs |= label[i] != open_label[i];
    if (differs && clock.rows) {
      Window* window = script.emit(clock.emitted, clock.start, clock.end, 0, 1, 1);
      if (!window) return false;
      for (int i = 0; i < LABEL_WORDS; i++) reinterpret_cast<u64*>(window + 1)[i] = open_label[i];
      clock.rows = 0;
    }
    for (int i = 0; i < LABEL_WORDS; i++) open_label[i] = label[i];
    clock.end = times[row];
    if (!clock.rows) clock.start = clock.end;
    if (clock.rows + 1 == most) {
      Window* window = script.emit(clock.emitted, clock.start, clock.end, 0, 1, 1);
      if (!window) return false;
      window->position++, clock.rows = -1;
    }
    clock.rows++, entry = 0;
    return true;
  });
  clocks[walker.slot()] = clock;
}

struct Shares {
  f64 of[QUANTILES + 1];
};

// `kept` has the first `capacity` values of each entry, for quantiles.
extern "C" __global__ void __launch_bounds__(THREADS)
window_sum_up(Batch batch, Items items, const Progress* progress, const i32* entries,
              const i64* times, const Element* values, const bool* valid, i64 elements, i64 pane,
              i64 ring, f64* all_summaries, i64 capacity, f64* all_kept, Shares shares) {
  Walker walker{batch, elements};
  if (walker.is_spare()) return;
  Summaries summaries{all_summaries + walker.at(walker.slot() * ring * FIELDS), elements};
  auto kept = [&](i64 entry, i64 index) -> f64& {
    return all_kept[walker.at((walker.slot() * ring + entry) * capacity + index)];
  };

  auto finish = [&](Window& window) {
    auto entry = [&](int i) { return (window.entry + i) % int(ring); };
    Summary whole{};
    bool is_complete = true;
    for (int i = 0; i < window.entries; i++) {
      Summary part = summaries.load(entry(i));
      whole.append(part), is_complete &= part.rows <= capacity;
    }
    f64* results = reinterpret_cast<f64*>(&window + 1) + LABEL / 8 + walker.element;
    Summaries{results, elements}.store(0, whole);
    auto for_each = [&](auto visit) {
      for (int i = 0; i < window.entries; i++) {
        for (int k = 0, n = summaries.load(entry(i)).rows; k < n; k++) visit(kept(entry(i), k));
      }
    };
    for (int i = 0; i < QUANTILES; i++) {
      f64 found = is_complete ? quantile(for_each, shares.of[i]) : not_a_number();
      results[(FIELDS + i) * elements] = found;
    }
    for (int i = 0; i < window.cleared; i++) summaries.store(entry(i), {});
  };

  auto [position, end, number] = progress[walker.stream];
  while (true) {
    int stop = number < 0 ? end : items.at<Window>(number).position, current = -1;
    Summary open{};  // in registers, for as long as rows go into the same entry
    for (; position < stop; position++) {
      int row = batch.order[position], entry = entries[position];
      if (entry < 0) continue;
      f64 value = !valid || valid[row] ? f64(values[walker.at(row)]) : not_a_number();
      if (entry != current) {
        if (current >= 0) summaries.store(current, open);
        open = summaries.load(current = entry);
      }
      if (QUANTILES && open.rows < capacity) kept(entry, open.rows) = value;
      open.add(value, ENDS && pane ? times[row] - floored(times[row], pane) * pane : 0);
    }
    if (current >= 0) summaries.store(current, open);
    if (number < 0) return;
    finish(items.at<Window>(number));
    number = items.at<Window>(number).next;
  }
}
