#include <cuda.h>

#include <future>

#include "common/launch.cuh"
#include "kernels/probe.h"

namespace jaxops {
namespace {

// The current device and the last error belong to a thread, so a new one leaves the caller's alone.
// Setting the device back instead would open a context on card 0, which may be another process's.
template <class Function>
cudaError_t on_device(int device, Function function) {
  const auto run = [&] {
    JAXOPS_RETURN_IF_FAILED(cudaSetDevice(device));
    return function();
  };
  return std::async(std::launch::async, run).get();
}

cudaError_t load(const void* kernel) {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, kernel);
}

#if CUDART_VERSION >= 12050
// Null if the driver is too old for it.
template <class Function>
Function* from_driver(const char* name) {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found;
  cudaGetDriverEntryPointByVersion(name, &function, 12040, cudaEnableDefault, &found);
  return reinterpret_cast<Function*>(function);
}

cudaError_t load_file_of(const void* anchor, int& count) {
  static const auto module_of = from_driver<decltype(cuFuncGetModule)>("cuFuncGetModule");
  static const auto count_in =
      from_driver<decltype(cuModuleGetFunctionCount)>("cuModuleGetFunctionCount");
  static const auto list =
      from_driver<decltype(cuModuleEnumerateFunctions)>("cuModuleEnumerateFunctions");
  static const auto load_function = from_driver<decltype(cuFuncLoad)>("cuFuncLoad");
  if (!module_of || !count_in || !list || !load_function) return load(anchor);
  cudaFunction_t function;
  JAXOPS_RETURN_IF_FAILED(cudaGetFuncBySymbol(&function, anchor));
  CUmodule module;
  unsigned functions;
  // The two APIs number their errors alike.
  JAXOPS_RETURN_IF_FAILED(cudaError_t(module_of(&module, function)));
  JAXOPS_RETURN_IF_FAILED(cudaError_t(count_in(&functions, module)));
  std::vector<CUfunction> all(functions);
  JAXOPS_RETURN_IF_FAILED(cudaError_t(list(all.data(), functions, module)));
  for (const CUfunction each : all) JAXOPS_RETURN_IF_FAILED(cudaError_t(load_function(each)));
  count += functions;
  return cudaSuccess;
}
#else
cudaError_t load_file_of(const void* anchor, int&) { return load(anchor); }
#endif

}  // namespace

cudaError_t probe(int device) {
  return on_device(device, [] { return load(reinterpret_cast<const void*>(anchor_kernel)); });
}

cudaError_t load_all_kernels(int device, int& count) {
  return on_device(device, [&] {
    for (const void* anchor : anchors()) JAXOPS_RETURN_IF_FAILED(load_file_of(anchor, count));
    return cudaSuccess;
  });
}

}  // namespace jaxops
