// The extension module: the handler table, and what Python needs to judge whether it can be used.
#include <nanobind/nanobind.h>

#include "ffi/handler.h"
#include "ffi/shared_constants.h"
#include "kernels/probe.h"

namespace nb = nanobind;

// Carries the FFI version of this build, for jaxlib to accept or refuse.
XLA_FFI_DEFINE_HANDLER(
    empty_handler, [] { return xla::ffi::Error::Success(); }, xla::ffi::Ffi::Bind());

NB_MODULE(_jaxops_kernels, module) {
  nb::dict targets;
  for (const auto& [name, handler] : jaxops::handlers()) {
    targets[name.c_str()] = nb::capsule(reinterpret_cast<void*>(handler));
  }
  module.attr("targets") = targets;
  nb::dict constants;
  for (const auto& [name, value] : jaxops::kSharedConstants) constants[name] = value;
  module.attr("constants") = constants;
  module.attr("empty_handler") = nb::capsule(reinterpret_cast<void*>(empty_handler));
  module.attr("source_digest") = JAXOPS_SOURCE_DIGEST;
  module.attr("jaxlib_version") = JAXOPS_JAXLIB_VERSION;
  module.attr("architectures") = JAXOPS_ARCHITECTURES;
  module.attr("cuda_version") = CUDART_VERSION;
  module.def("driver_version", [] {
    int version = 0;  // stays 0 where there is no driver
    cudaDriverGetVersion(&version);
    return version;
  });
  // The error, or "", and how many kernels were loaded.
  module.def("load_all", [](int device) {
    int count = 0;
    const cudaError_t status = jaxops::load_all_kernels(device, count);
    return nb::make_tuple(status == cudaSuccess ? "" : cudaGetErrorString(status), count);
  });
  module.def("load_error", [](int device) {
    const cudaError_t status = jaxops::probe(device);
    return status == cudaSuccess ? "" : cudaGetErrorString(status);
  });
}
