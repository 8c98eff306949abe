// What XLA handlers share: their table, buffer checks, and errors that reach Python.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>

#include "common/dtype.h"
#include "common/sharing.h"
#include "xla/ffi/api/ffi.h"

namespace jaxops {

namespace ffi = xla::ffi;

// Custom-call targets by name. Filled by JAXOPS_HANDLER as the library loads.
inline std::map<std::string, XLA_FFI_Handler*>& handlers() {
  static std::map<std::string, XLA_FFI_Handler*> table;
  return table;
}

// Python has checked what users pass. This guards memory against a call made any other way, such
// as a program exported by another version.
inline void require(bool condition, const char* expectation) {
  if (!condition) throw std::invalid_argument(expectation);
}

template <class T>
T required(ffi::ErrorOr<T> value) {
  require(value.has_value(), "another number of operands or results");
  return *value;
}

// Turns a function that checks buffers and returns a launch status into what XLA calls.
template <auto kFunction>
struct Reported;

template <class... Arguments, cudaError_t (*kFunction)(Arguments...)>
struct Reported<kFunction> {
  const char* name;

  ffi::Error operator()(Arguments... arguments) const {
    try {
      const cudaError_t status = kFunction(arguments...);
      if (status == cudaSuccess) return ffi::Error::Success();
      return ffi::Error::Internal(std::string(name) + ": " + cudaGetErrorString(status));
    } catch (const std::invalid_argument& expectation) {
      return ffi::Error::InvalidArgument(std::string(name) + ": expected " + expectation.what());
    }
  }
};

// Every handler takes the stream and the number of leading batch axes first.
inline auto bind() {
  return ffi::Ffi::Bind().Ctx<ffi::PlatformStream<cudaStream_t>>().Attr<int64_t>("batch_rank");
}

// Registers `function` as the target "jaxops_<function>". It must be safe to capture in a CUDA
// graph: no allocation, no synchronisation, no copy to the host.
#define JAXOPS_HANDLER(function, binding)                                                      \
  XLA_FFI_DEFINE_HANDLER(function##_handler, Reported<function>{"jaxops_" #function}, binding, \
                         {ffi::Traits::kCmdBufferCompatible});                                 \
  const bool function##_is_listed =                                                            \
      handlers().emplace("jaxops_" #function, function##_handler).second

inline DType dtype_of(const ffi::AnyBuffer& buffer) {
  switch (buffer.element_type()) {
    case ffi::PRED:
      return DType::kBool;
    case ffi::S8:
      return DType::kInt8;
    case ffi::S16:
      return DType::kInt16;
    case ffi::S32:
      return DType::kInt32;
    case ffi::S64:
      return DType::kInt64;
    case ffi::U8:
      return DType::kUint8;
    case ffi::U16:
      return DType::kUint16;
    case ffi::U32:
      return DType::kUint32;
    case ffi::U64:
      return DType::kUint64;
    case ffi::F16:
      return DType::kFloat16;
    case ffi::BF16:
      return DType::kBfloat16;
    case ffi::F32:
      return DType::kFloat32;
    case ffi::F64:
      return DType::kFloat64;
    default:
      throw std::invalid_argument("a bool, integer or float buffer");
  }
}

// From NumPy's name for it.
inline DType dtype_named(std::string_view name) {
  constexpr std::string_view kNames[] = {"bool",     "int8",    "int16",  "int32",  "int64",
                                         "uint8",    "uint16",  "uint32", "uint64", "float16",
                                         "bfloat16", "float32", "float64"};
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  require(found != std::end(kNames), "a bool, integer or float dtype");
  return static_cast<DType>(found - kNames);
}

inline int element_bytes(const ffi::AnyBuffer& buffer) {
  const int bytes = ffi::ByteWidth(buffer.element_type());
  require(bytes > 0, "elements of whole bytes");
  return bytes;
}

inline int64_t rank_of(const ffi::AnyBuffer& buffer) { return buffer.dimensions().size(); }

// The number of elements in axes `first` up to, but not including, `last`.
inline int64_t extent(const ffi::AnyBuffer& buffer, int64_t first, int64_t last) {
  require(0 <= first && first <= last && last <= rank_of(buffer), "a buffer of higher rank");
  int64_t product = 1;
  for (int64_t axis = first; axis < last; ++axis) product *= buffer.dimensions()[axis];
  return product;
}

inline int64_t size_of(const ffi::AnyBuffer& buffer) { return extent(buffer, 0, rank_of(buffer)); }

inline DeviceArray array_of(const ffi::AnyBuffer& buffer) {
  return {buffer.untyped_data(), dtype_of(buffer), size_of(buffer)};
}

// Elements from one example's parameter to the next's. A parameter with fewer examples than the
// batch holds copies of one value: see `_copy_for_every_shard` in lowering.py.
inline int64_t example_stride(const ffi::AnyBuffer& parameter, int64_t batch_rank,
                              int64_t examples) {
  require(examples == 0 || extent(parameter, 0, batch_rank) > 0, "a parameter that is not empty");
  if (examples == 1 || extent(parameter, 0, batch_rank) != examples) return 0;
  return extent(parameter, batch_rank, rank_of(parameter));
}

// An operand is shared along the batch axes on which its size is not the result's: 1, or the number
// of copies that `_copy_for_every_shard` makes.
inline Sharing sharing_of(const ffi::AnyBuffer& operand, const ffi::AnyBuffer& result,
                          int64_t batch_rank) {
  const int64_t sources = extent(operand, 0, batch_rank), examples = extent(result, 0, batch_rank);
  const auto *own = operand.dimensions().begin(), *all = result.dimensions().begin();
  Sharing sharing;
  if (examples == 0 || std::equal(own, own + batch_rank, all)) return sharing;
  require(
      batch_rank <= Sharing::kMaxAxes && 0 < sources && sources <= examples && examples <= INT_MAX,
      "an operand for each example");
  sharing.is_shared = true, sharing.count = sources;
  for (int i = 0, axis = batch_rank - 1; axis >= 0; ++i, --axis) {
    sharing.sizes[i] = Divisor<int>(all[axis]);
    sharing.strides[i] = own[axis] == all[axis] ? extent(operand, axis + 1, batch_rank) : 0;
  }
  return sharing;
}

}  // namespace jaxops
