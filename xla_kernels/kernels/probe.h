// Whether the driver can run this build's kernels on a card.
#pragma once

#include <cuda_runtime_api.h>

namespace jaxops {

// Loads an empty kernel, built for the same architectures as all the others, on `device`.
cudaError_t probe(int device);

}  // namespace jaxops
