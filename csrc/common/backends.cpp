#include "common/backends.h"

namespace topofast {

#define TF_DECLARE(backend)      \
  namespace backend {            \
  extern const Kernels kKernels; \
  }
TF_DECLARE(baseline)
TF_DECLARE(avx2)
TF_DECLARE(avx512)
TF_DECLARE(avx512_bf16)
TF_DECLARE(cuda)

std::vector<const Kernels*> cpu_backends() {
  std::vector<const Kernels*> found;
#ifdef TF_HAS_X86
  // These also check that the operating system saves the wide registers.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  if (has_avx512 && __builtin_cpu_supports("avx512bf16")) found.push_back(&avx512_bf16::kKernels);
  if (has_avx512) found.push_back(&avx512::kKernels);
  if (has_avx2) found.push_back(&avx2::kKernels);
#endif
#ifdef TF_HAS_CPU
  found.push_back(&baseline::kKernels);
#endif
  return found;
}

const Kernels* cuda_backend() {
#ifdef TF_HAS_CUDA
  return &cuda::kKernels;
#else
  return nullptr;
#endif
}

}  // namespace topofast
