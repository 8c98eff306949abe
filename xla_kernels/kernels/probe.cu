#include <future>

#include "common/launch.cuh"
#include "kernels/probe.h"

namespace jaxops {
namespace {

__global__ void empty_kernel() {}

cudaError_t load_on(int device) {
  JAXOPS_RETURN_IF_FAILED(cudaSetDevice(device));
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, empty_kernel);
}

}  // namespace

// The current device and the last error belong to a thread, so a new one leaves the caller's alone.
// Setting the device back instead would open a context on card 0, which may be another process's.
cudaError_t probe(int device) { return std::async(std::launch::async, load_on, device).get(); }

}  // namespace jaxops
