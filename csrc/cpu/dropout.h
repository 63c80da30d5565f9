// Dropout on a flat array, which is cut into rows for its draws. Threads take whole rows.
#pragma once

#include "../draws.h"
#include "simd.h"
#include "tasks.h"

namespace ktfast::KT_ISA {

static void drop_row(const Dropout& job, int64_t row) {
  const Draws draws(job.rate, job.seed);
  const int64_t first = row * kDropoutRow;
  const int count = lesser<int64_t>(kDropoutRow, job.count - first);
  const float* from = job.from + first;
  float* to = job.to + first;
  Words places;
  for (int lane = 0; lane < kLanes; ++lane) places[lane] = draws.start<uint32_t>(row) + lane;
  for (int j = 0; j < count; j += kLanes, places += kLanes) {
    const Vec gain = draws.keeps(places) ? splat(draws.gain) : Vec{};
    store_first(to + j, count - j, load_first(from + j, count - j) * gain);
  }
}

}  // namespace ktfast::KT_ISA
