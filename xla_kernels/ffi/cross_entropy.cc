// The handlers of one_hot_cross_entropy. The logits' axes are [rows..., depth], but in memory the
// depth has `axes_after_depth` of the others after it.
#include "kernels/cross_entropy.h"

#include <climits>

#include "ffi/handler.h"

namespace jaxops {
namespace {

using Buffer = ffi::AnyBuffer;
using Result = ffi::Result<ffi::AnyBuffer>;

// `scalars` are the losses or their cotangents.
CrossEntropy job_of(int64_t batch_rank, int64_t axes_after_depth, Buffer logits, Buffer classes,
                    Buffer smoothing, Buffer normalizers, Buffer scalars) {
  const int64_t rows = extent(scalars, 0, batch_rank);
  const int64_t depth = extent(logits, batch_rank, rank_of(logits));
  require(is_float(dtype_of(logits)) && depth <= INT_MAX, "float logits of a depth under 2^31");
  require(dtype_of(classes) == DType::kInt32 && size_of(classes) == rows, "an int32 for each row");
  const DType wide = dtype_of(logits) == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  for (const Buffer& buffer : {smoothing, normalizers, scalars}) {
    require(dtype_of(buffer) == wide, "other floats of the dtype to compute in");
  }
  require(size_of(normalizers) == 2 * rows && size_of(scalars) == rows, "values for each row");
  require(extent(smoothing, batch_rank, rank_of(smoothing)) == 1, "a scalar smoothing");
  return {array_of(logits),
          rows,
          extent(logits, batch_rank - axes_after_depth, batch_rank),
          int(depth),
          static_cast<const int32_t*>(classes.untyped_data()),
          smoothing.untyped_data(),
          int(example_stride(smoothing, batch_rank, rows)),
          normalizers.untyped_data(),
          sharing_of(logits, scalars, batch_rank)};
}

cudaError_t one_hot_cross_entropy(cudaStream_t stream, int64_t batch_rank, int64_t axes_after_depth,
                                  Buffer logits, Buffer classes, Buffer smoothing, Result losses,
                                  Result normalizers) {
  return cross_entropy_losses(
      stream,
      job_of(batch_rank, axes_after_depth, logits, classes, smoothing, *normalizers, *losses),
      losses->untyped_data());
}

cudaError_t cross_entropy_transpose(cudaStream_t stream, int64_t batch_rank,
                                    int64_t axes_after_depth, Buffer logits, Buffer classes,
                                    Buffer normalizers, Buffer cotangents, Buffer smoothing,
                                    Result gradient) {
  require(dtype_of(*gradient) == dtype_of(logits) && size_of(*gradient) == size_of(logits) &&
              extent(logits, 0, batch_rank) == size_of(cotangents),
          "a gradient like the logits");
  return cross_entropy_gradient(
      stream,
      job_of(batch_rank, axes_after_depth, logits, classes, smoothing, normalizers, cotangents),
      cotangents.untyped_data(), gradient->untyped_data());
}

auto bind_logits() {
  return bind().Attr<int64_t>("axes_after_depth").Arg<Buffer>().Arg<Buffer>().Arg<Buffer>();
}

JAXOPS_HANDLER(one_hot_cross_entropy, bind_logits().Ret<Buffer>().Ret<Buffer>());
JAXOPS_HANDLER(cross_entropy_transpose, bind_logits().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>());

}  // namespace
}  // namespace jaxops
