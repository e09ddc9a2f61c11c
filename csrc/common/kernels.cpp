// Fills in one backend's table.
#include "common/kernels.h"

#define TF_QUOTE(name) #name
#define TF_NAME(name) TF_QUOTE(name)

namespace topofast::TF_BACKEND {

const Kernels kKernels = {
    TF_NAME(TF_BACKEND),
#if defined(TF_GPU)
    true,
    true,
#elif defined(__AVX512BF16__)
    true,
    false,
#else
    false,
    false,
#endif
    pack,
    mlp_forward,
    mlp_backward,
    sample_backward,
    sparse_product,
    cheb_product,
    laplacian,
    solve_step,
#ifdef TF_GPU
    nullptr,
#else
    gram,
#endif
};

}  // namespace topofast::TF_BACKEND
