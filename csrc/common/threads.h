// Threads, through OpenMP. With torch imported first, they are the ones in torch's own pool.
#pragma once

#ifdef _OPENMP
#include <omp.h>
#endif

#include "common/context.h"

namespace topofast::TF_BACKEND {

// As many threads as have about five microseconds' worth of `cycles` each.
inline int threads_for(const Context& context, double cycles) {
  return int(lesser(cycles / 2e4 + 1, double(context.threads)));
}

// Runs body(thread, task) for every task. They are handed out as threads come free, so a result
// must not depend on which thread has which.
template <class Body>
void for_each_task(int threads, int64_t tasks, Body body) {
  if (threads == 1 || tasks == 1) {
    for (int64_t task = 0; task < tasks; ++task) body(0, task);
    return;
  }
#pragma omp parallel for num_threads(threads) schedule(guided)
  for (int64_t task = 0; task < tasks; ++task) {
#ifdef _OPENMP
    body(omp_get_thread_num(), task);
#else
    body(0, task);
#endif
  }
}

// Runs body(thread, begin, count) over runs of at most `run` rows.
template <class Body>
void for_each_run(int threads, int64_t rows, int run, Body body) {
  for_each_task(threads, ceil_div(rows, run), [&](int thread, int64_t task) {
    body(thread, task * run, int(lesser<int64_t>(run, rows - task * run)));
  });
}

}  // namespace topofast::TF_BACKEND
