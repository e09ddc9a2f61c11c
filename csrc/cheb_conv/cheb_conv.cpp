// What cheb_conv does on every backend: pack the weights, and run the recurrence up to the last
// term.
#include "cheb_conv/cheb_conv.h"

#include <vector>

#include "common/kernels.h"

namespace topofast {

void cheb_conv(const Context& context, const ChebConv& call) {
  if (call.rows() == 0) return;
  std::vector<Pack> jobs;
  for (int k = 0; k < call.terms; ++k) {
    jobs.push_back({call.weight + k * call.term_stride, call.in, call.out, call.in_stride,
                    call.out_stride, nullptr});
  }
  pack_all(context, Precision::kFloat32, jobs.data(), call.terms);
  for (int k = 1; k + 1 < call.terms; ++k) resample(context, call.recurrence(k));
  context.kernels->cheb_product(context, call, jobs[0].target);  // The others follow it.
}

void resample(const Context& context, const SparseProduct& call) {
  if (call.batch && call.matrix.rows && call.channels) {
    context.kernels->sparse_product(context, call);
  }
}

}  // namespace topofast
