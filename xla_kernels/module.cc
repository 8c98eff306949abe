// The extension module: the handler table, and what Python needs to judge whether it can be used.
#include <nanobind/nanobind.h>

#include "ffi/handler.h"

namespace nb = nanobind;

NB_MODULE(_jaxops_kernels, module) {
  nb::dict targets;
  for (const auto& [name, handler] : jaxops::handlers()) {
    targets[name.c_str()] = nb::capsule(reinterpret_cast<void*>(handler));
  }
  module.attr("targets") = targets;
  module.attr("jaxlib_version") = JAXOPS_JAXLIB_VERSION;
  module.attr("architectures") = JAXOPS_ARCHITECTURES;
  module.attr("cuda_version") = CUDART_VERSION;
  module.def("driver_version", [] {
    int version = 0;  // stays 0 where there is no driver
    cudaDriverGetVersion(&version);
    return version;
  });
}
