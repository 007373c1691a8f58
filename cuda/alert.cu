// Raises and clears an alert. A thread walks one stream's rows. alerting.py has the same logic.
#include "batch.cuh"

struct Watch {
  i64 is_raised, is_holding, since, told;  // the last two are times
};

constexpr int HOLDS = 1, FAILS = 2, CLEARS = 4;

extern "C" __global__ void __launch_bounds__(THREADS)
alert(Batch batch, const Element* signs, const i64* times, Parameter wait, Parameter repeat,
      f64 least_jump, Watch* watches, bool* is_news, bool* is_raised) {
  Walker walker{batch};
  if (walker.is_spare()) return;
  Watch watch = watches[walker.slot()];
  walker.for_each_row([&](int row) {
    i64 now = times[row], was_raised = watch.is_raised;
    int sign = signs[row];
    if (sign & FAILS) watch.is_holding = false;
    if (sign & HOLDS) {
      if (!watch.is_holding || now < watch.since) watch.since = now;
      watch.is_holding = true;
      if (f64(distance(now, watch.since)) >= rint(wait[row] * 1e9)) watch.is_raised = true;
    } else if (sign & CLEARS) {
      watch.is_raised = false;
    }
    f64 period = rint(repeat[row] * 1e9);
    if (now < watch.told && period > 0) period = fmax(10 * period, least_jump);
    bool is_due = watch.is_raised && f64(distance(now, watch.told)) >= period;
    is_news[row] = is_due || watch.is_raised != was_raised;
    is_raised[row] = watch.is_raised;
    if (is_news[row]) watch.told = now;
  });
  watches[walker.slot()] = watch;
}
