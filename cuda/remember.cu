// previous(x) and latest(x). A thread carries one element along its stream's rows.
#include "batch.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
remember(Batch batch, i64 elements, const Element* values, const bool* valid, Element* results,
         bool* known, Element* held, bool* is_held) {
  Walker walker{batch, elements};
  if (walker.is_spare()) return;
  i64 own = walker.at(walker.slot());
  Element value = held[own];
  bool has_value = is_held[own];
  walker.for_each_row([&](int row) {
    bool is_valid = !valid || valid[row];
    Element current = values[walker.at(row)];
    if (LATEST && is_valid) value = current, has_value = true;
    results[walker.at(row)] = value;
    if (walker.element == 0) known[row] = has_value;
    if (!LATEST) value = current, has_value = is_valid;
  });
  held[own] = value, is_held[own] = has_value;
}
