#include "common/pack.h"

#include "common/kernels.h"

namespace topofast {

void pack_all(const Context& context, Precision precision, Pack* jobs, int count) {
  const int64_t element = precision == Precision::kFloat32 ? 4 : 2;
  const auto bytes = [&](const Pack& job) {
    return padded(job.n) * (job.k ? padded(job.k) * element : 4);
  };
  int64_t total = 0;
  for (int i = 0; i < count; ++i) total += bytes(jobs[i]);
  char* room = context.allocate<char>(total);
  for (int i = 0; i < count; room += bytes(jobs[i++])) jobs[i].target = room;
  context.kernels->pack(context, precision, jobs, count);
}

}  // namespace topofast
