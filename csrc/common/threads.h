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

// Runs body(thread, task) for every task. A result must not depend on which thread has which.
template <class Body>
void for_each_task(int threads, int64_t tasks, Body body) {
  if (threads == 1 || tasks <= 1) {
    for (int64_t task = 0; task < tasks; ++task) body(0, task);
    return;
  }
#pragma omp parallel num_threads(threads)
  {
#ifdef _OPENMP
    const int thread = omp_get_thread_num();
#else
    const int thread = 0;
#endif
    if (tasks == threads) {  // The same thread gets the same task in the next pass, and its cache.
#pragma omp for schedule(static) nowait
      for (int64_t task = 0; task < tasks; ++task) body(thread, task);
    } else {
#pragma omp for schedule(guided) nowait
      for (int64_t task = 0; task < tasks; ++task) body(thread, task);
    }
  }
}

// Runs body(thread, begin, count) over runs of at most `run` rows.
template <class Body>
void for_each_run(int threads, int64_t rows, int run, Body body) {
  for_each_task(threads, ceil_div(rows, run), [&](int thread, int64_t task) {
    body(thread, task * run, int(lesser<int64_t>(run, rows - task * run)));
  });
}

// The same, but each thread has one fixed range of the rows, whose data may still be in its cache.
template <class Body>
void for_each_own_run(int threads, int64_t rows, int run, Body body) {
  const int64_t runs = ceil_div(rows, run);
  for_each_task(threads, threads, [&](int, int64_t task) {
    for (int64_t i = runs * task / threads; i < runs * (task + 1) / threads; ++i) {
      body(int(task), i * run, int(lesser<int64_t>(run, rows - i * run)));
    }
  });
}

}  // namespace topofast::TF_BACKEND
