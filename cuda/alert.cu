// Raises and clears an alert. A thread walks one stream's rows. alerting.py has the same logic.
#include "batch.cuh"

struct Watch {
  i64 is_raised, is_holding, since, told;  // the last two are times
};

constexpr int HOLDS = 1, FAILS = 2, CLEARS = 4;
constexpr int DOUBTED = 2;  // as `is_holding`: and the last row's time was wild

extern "C" __global__ void __launch_bounds__(THREADS)
alert(Batch batch, const Element* signs, const i64* times, Parameter wait, Parameter repeat,
      f64 least_jump, f64 year, Watch* watches, bool* is_news, bool* is_raised) {
  Walker walker{batch};
  if (walker.is_spare()) return;
  Watch watch = watches[walker.slot()];
  walker.for_each_row([&](int row) {
    i64 now = times[row], was_raised = watch.is_raised;
    int sign = signs[row];
    if (sign & FAILS) watch.is_holding = false;
    f64 patience = rint(wait[row] * 1e9);
    f64 believed = fmax(10 * patience, now < watch.since ? least_jump : year);
    bool is_wild = f64(distance(now, watch.since)) > believed;
    if (sign & HOLDS && is_wild && watch.is_holding == 1) {
      watch.is_holding = DOUBTED;
    } else if (sign & HOLDS) {
      if (!watch.is_holding || is_wild || now < watch.since) watch.since = now;
      watch.is_holding = true;
      if (f64(distance(now, watch.since)) >= patience) watch.is_raised = true;
    } else if (sign & CLEARS) {
      watch.is_raised = false;
    }
    f64 period = rint(repeat[row] * 1e9);
    if (now < watch.told && period > 0) period = fmax(period, least_jump);
    bool is_due = watch.is_raised && f64(distance(now, watch.told)) >= period;
    is_news[row] = is_due || watch.is_raised != was_raised;
    is_raised[row] = watch.is_raised;
    if (is_news[row]) watch.told = now;
  });
  watches[walker.slot()] = watch;
}
