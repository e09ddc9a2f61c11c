// Which of the compiled backends this machine can run.
#pragma once

#include <vector>

#include "common/kernels.h"

namespace topofast {

// The fastest first.
std::vector<const Kernels*> cpu_backends();

// Null in a build without CUDA.
const Kernels* cuda_backend();

}  // namespace topofast
