// Stands between XLA and a handler, to do what Python can't: see whether a call is being captured
// in a CUDA graph, and move its buffers to addresses that XLA would never choose.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace {

constexpr int kSlots = 256, kGuardBytes = 256;
constexpr char kPoison = 0x7f;  // Nothing may count on what a result or a workspace holds.

struct Wrapped {
  XLA_FFI_Handler* handler;
  bool shifts;
};

std::vector<Wrapped> wrapped;
std::atomic<int> captured, shifted, overruns;

// A copy of a buffer that is aligned to one element and no more, between two guards.
class Shifted {
 public:
  Shifted(void* buffer, bool is_result)
      : buffer_(static_cast<XLA_FFI_Buffer*>(buffer)), home_(buffer_->data), is_result_(is_result) {
    const size_t width = xla::ffi::ByteWidth(static_cast<xla::ffi::DataType>(buffer_->dtype));
    bytes_ = width, offset_ = kGuardBytes + width;
    for (int axis = 0; axis < buffer_->rank; ++axis) bytes_ *= buffer_->dims[axis];
    cudaMalloc(&memory_, offset_ + bytes_ + kGuardBytes);
    cudaMemset(memory_, kPoison, offset_ + bytes_ + kGuardBytes);
    buffer_->data = static_cast<char*>(memory_) + offset_;
    if (!is_result) cudaMemcpy(buffer_->data, home_, bytes_, cudaMemcpyDefault);
  }

  void restore() const {
    const char* data = static_cast<char*>(buffer_->data);
    for (const char* guard : {data - kGuardBytes, data + bytes_}) {
      std::array<char, kGuardBytes> seen = {};
      cudaMemcpy(seen.data(), guard, kGuardBytes, cudaMemcpyDefault);
      overruns += std::count(seen.begin(), seen.end(), kPoison) != kGuardBytes;
    }
    if (is_result_) cudaMemcpy(home_, data, bytes_, cudaMemcpyDefault);
    cudaDeviceSynchronize();
    cudaFree(memory_);
    buffer_->data = home_;
  }

 private:
  XLA_FFI_Buffer* buffer_;
  void *home_, *memory_;
  bool is_result_;
  size_t bytes_, offset_;
};

XLA_FFI_Error* call_shifted(XLA_FFI_Handler* handler, XLA_FFI_CallFrame* frame) {
  cudaDeviceSynchronize();
  std::vector<Shifted> buffers;
  for (int i = 0; i < frame->args.size; ++i) buffers.emplace_back(frame->args.args[i], false);
  for (int i = 0; i < frame->rets.size; ++i) buffers.emplace_back(frame->rets.rets[i], true);
  cudaDeviceSynchronize();
  XLA_FFI_Error* error = handler(frame);
  cudaDeviceSynchronize();
  for (const Shifted& buffer : buffers) buffer.restore();
  ++shifted;
  return error;
}

XLA_FFI_Error* call(Wrapped target, XLA_FFI_CallFrame* frame) {
  if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Error* error = target.handler(frame);
    auto* extension = reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start);
    if (target.shifts) extension->metadata->traits = 0;  // A graph can't hold a synchronisation.
    return error;
  }
  if (target.shifts) return call_shifted(target.handler, frame);
  XLA_FFI_Stream_Get_Args get = {XLA_FFI_Stream_Get_Args_STRUCT_SIZE, nullptr, frame->ctx};
  frame->api->XLA_FFI_Stream_Get(&get);
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(static_cast<cudaStream_t>(get.stream), &status);
  captured += status == cudaStreamCaptureStatusActive;
  return target.handler(frame);
}

template <size_t... kSlot>
constexpr std::array<XLA_FFI_Handler*, kSlots> wrappers(std::index_sequence<kSlot...>) {
  return {[](XLA_FFI_CallFrame* frame) { return call(wrapped[kSlot], frame); }...};
}

}  // namespace

extern "C" {

XLA_FFI_Handler* wrap(XLA_FFI_Handler* handler, bool shifts) {
  wrapped.push_back({handler, shifts});
  return wrappers(std::make_index_sequence<kSlots>()).at(wrapped.size() - 1);
}

int captured_calls() { return captured; }
int shifted_calls() { return shifted; }
int guards_overrun() { return overruns; }
}
