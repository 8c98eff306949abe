// The one_hot handler. The result's axes are [indices..., depth], but in memory the depth has
// `axes_after_depth` of the others after it.
#include "kernels/one_hot.h"

#include <limits>

#include "ffi/handler.h"

namespace jaxops {
namespace {

cudaError_t one_hot(cudaStream_t stream, int64_t batch_rank, int64_t axes_after_depth,
                    ffi::AnyBuffer indices, ffi::AnyBuffer on, ffi::AnyBuffer off,
                    ffi::Result<ffi::AnyBuffer> out) {
  const int64_t count = size_of(indices), depth = extent(*out, batch_rank, rank_of(*out));
  require(extent(*out, 0, batch_rank) == count, "a row for each index");
  require(depth <= std::numeric_limits<int>::max(), "a depth under 2^31");
  const auto value = [&](const ffi::AnyBuffer& buffer) -> OneHot::Value {
    require(buffer.element_type() == out->element_type(), "values of the result's dtype");
    require(rank_of(buffer) == batch_rank, "scalar values");
    return {buffer.untyped_data(), example_stride(buffer, batch_rank, count) != 0};
  };
  return run_one_hot(
      stream, {array_of(indices), value(on), value(off), out->untyped_data(), element_bytes(*out),
               static_cast<int>(depth), extent(*out, batch_rank - axes_after_depth, batch_rank)});
}

JAXOPS_HANDLER(one_hot, bind()
                            .Attr<int64_t>("axes_after_depth")
                            .Arg<ffi::AnyBuffer>()
                            .Arg<ffi::AnyBuffer>()
                            .Arg<ffi::AnyBuffer>()
                            .Ret<ffi::AnyBuffer>());

}  // namespace
}  // namespace jaxops
