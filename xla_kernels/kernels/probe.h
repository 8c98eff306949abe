// Whether the driver can run this build's kernels on a card, and loading them ahead of their use.
#pragma once

#include <cuda_runtime_api.h>

namespace jaxops {

// Loads an empty kernel, built for the same architectures as all the others, on `device`.
cudaError_t probe(int device);

// CUDA loads a kernel at its first launch, and may wait for the card to be idle then. Beside a
// collective that is itself waiting for this thread, that would hang. Counts the kernels loaded.
cudaError_t load_all_kernels(int device, int& count);

}  // namespace jaxops
