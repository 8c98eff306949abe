// The handler of the scalar ops. x comes with a last axis of size 1. Every other operand has the
// rest of its axes, and is held along those on which its size is another: 1, or the number of
// copies that `_copy_for_every_shard` in lowering.py makes.
#include "kernels/scalar/scalar.h"

#include "ffi/handler.h"

namespace jaxops {
namespace {

scalar_ops::Operand operand_of(const ffi::AnyBuffer& buffer, const ffi::AnyBuffer& x,
                               DType compute) {
  require(rank_of(buffer) + 1 == rank_of(x) && x.dimensions().back() == 1,
          "scalars with the axes of x");
  require(size_of(buffer) > 0 || size_of(x) == 0, "scalars that are not empty");
  require(scalar_ops::compute_dtype(dtype_of(buffer)) == compute, "scalars of the promoted dtype");
  scalar_ops::Operand operand = {buffer.untyped_data(), dtype_of(buffer)};
  int64_t stride = 1;
  for (int64_t axis = rank_of(buffer) - 1; axis >= 0; --axis) {
    const int64_t size = x.dimensions()[axis], own_size = buffer.dimensions()[axis];
    operand.axes.push_back({size, own_size == size ? stride : 0});
    stride *= own_size;
  }
  return operand;
}

// `more` is empty, or a condition's eps, or that and a replacement.
cudaError_t scalar(cudaStream_t stream, int64_t, std::string_view op, std::string_view promoted,
                   ffi::AnyBuffer x, ffi::AnyBuffer s, ffi::RemainingArgs more,
                   ffi::Result<ffi::AnyBuffer> out) {
  require(size_of(*out) == size_of(x), "a result of the size of x");
  scalar_ops::Call call = {op, dtype_named(promoted), array_of(x), array_of(*out)};
  const DType compute = scalar_ops::compute_dtype(call.promoted);
  require(is_float(compute) || !(is_float(call.x.dtype) || is_float(call.out.dtype)),
          "floats to be promoted to a float");
  call.s = operand_of(s, x, compute);
  if (more.size() > 0) {
    call.eps = operand_of(required(more.get<ffi::AnyBuffer>(0)), x,
                          size_of(compute) == 8 ? DType::kFloat64 : DType::kFloat32);
  }
  if (more.size() > 1)
    call.replacement = operand_of(required(more.get<ffi::AnyBuffer>(1)), x, compute);
  require(call.eps.data || size_of(x) == 0 || (op != "close" && op != "not_close"), "an eps");
  for (const auto run :
       {scalar_ops::run_arithmetic, scalar_ops::run_condition, scalar_ops::run_special}) {
    if (const auto status = run(stream, call)) return *status;
  }
  throw std::invalid_argument("a known op for this dtype");
}

JAXOPS_HANDLER(scalar, bind()
                           .Attr<std::string_view>("op")
                           .Attr<std::string_view>("promoted")
                           .Arg<ffi::AnyBuffer>()
                           .Arg<ffi::AnyBuffer>()
                           .RemainingArgs()
                           .Ret<ffi::AnyBuffer>());

}  // namespace
}  // namespace jaxops
