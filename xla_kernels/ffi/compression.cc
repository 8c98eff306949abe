// The handlers of the two codecs. Every size comes from a buffer, none from a message.
#include "kernels/compression/compression.h"

#include <limits>

#include "ffi/handler.h"

namespace jaxops {
namespace {

using Buffer = ffi::AnyBuffer;
using Result = ffi::Result<ffi::AnyBuffer>;

int core_size(const Buffer& buffer, int64_t batch_rank) {
  const int64_t size = extent(buffer, batch_rank, rank_of(buffer));
  require(size <= std::numeric_limits<int>::max(), "under 2^31 elements in an example");
  return size;
}

template <class T>
T* data_of(const Buffer& buffer) {
  require(buffer.element_type() == (std::is_same_v<T, float> ? ffi::F32 : ffi::S32),
          "float32 thresholds and sums, and int32 messages, counts and states");
  return static_cast<T*>(buffer.untyped_data());
}

template <class T>
PerExample<T> scalar_of(const Buffer& buffer, int64_t batch_rank, int64_t examples) {
  require(rank_of(buffer) == batch_rank, "scalar parameters");
  return {data_of<T>(buffer), example_stride(buffer, batch_rank, examples)};
}

void require_floats_alike(const Buffer& input, const Buffer& output, int64_t batch_rank) {
  require(is_float(dtype_of(input)), "floats");
  require(dtype_of(output) == dtype_of(input) &&
              core_size(output, batch_rank) == core_size(input, batch_rank),
          "a result of the input's dtype and size");
}

Encoding encoding(int64_t batch_rank, const Buffer& x, const Buffer& threshold,
                  const Buffer& messages, const Buffer& residual, const Buffer& counts) {
  require_floats_alike(x, residual, batch_rank);
  const int64_t examples = extent(residual, 0, batch_rank);
  const int length = core_size(messages, batch_rank);
  require(length >= kHeaderWords && size_of(messages) == examples * length &&
              size_of(counts) == examples,
          "a message and a count for each example");
  return {dtype_of(x),
          examples,
          core_size(x, batch_rank),
          length,
          x.untyped_data(),
          scalar_of<float>(threshold, batch_rank, examples),
          data_of<int32_t>(messages),
          residual.untyped_data(),
          data_of<int32_t>(counts),
          sharing_of(x, residual, batch_rank)};
}

Decoding decoding(int64_t batch_rank, const Buffer& target, const Buffer& stacks,
                  const Buffer& out) {
  require_floats_alike(target, out, batch_rank);
  const int64_t examples = extent(out, 0, batch_rank), last = rank_of(stacks) - 1;
  const int length = core_size(stacks, last);
  require(length >= kHeaderWords, "messages with headers");
  return {dtype_of(target),
          examples,
          core_size(target, batch_rank),
          length,
          extent(stacks, batch_rank, last),
          target.untyped_data(),
          {data_of<int32_t>(stacks), example_stride(stacks, batch_rank, examples)},
          out.untyped_data(),
          sharing_of(target, out, batch_rank)};
}

cudaError_t encode_bitmap(cudaStream_t stream, int64_t batch_rank, Buffer x, Buffer threshold,
                          Result messages, Result residual, Result counts) {
  const Encoding job = encoding(batch_rank, x, threshold, *messages, *residual, *counts);
  require(job.length == bitmap_length(job.size), "a bitmap's length");
  return run_encode_bitmap(stream, job);
}

cudaError_t decode_bitmap(cudaStream_t stream, int64_t batch_rank, Buffer target, Buffer stacks,
                          Result out) {
  const Decoding job = decoding(batch_rank, target, stacks, *out);
  require(job.length == bitmap_length(job.size), "a bitmap's length");
  return run_decode_bitmap(stream, job);
}

cudaError_t encode_threshold(cudaStream_t stream, int64_t batch_rank, Buffer x, Buffer threshold,
                             Buffer start, Result messages, Result residual, Result counts,
                             Result workspace) {
  const Encoding job = encoding(batch_rank, x, threshold, *messages, *residual, *counts);
  require(size_of(*workspace) >= job.examples * scan_states(job.dtype, job.size),
          "a larger workspace");
  return run_encode_threshold(stream, job, scalar_of<int32_t>(start, batch_rank, job.examples),
                              data_of<int32_t>(*workspace));
}

cudaError_t decode_threshold(cudaStream_t stream, int64_t batch_rank, Buffer target, Buffer stacks,
                             Result out, ffi::RemainingRets rest) {
  const Decoding job = decoding(batch_rank, target, stacks, *out);
  if (size_of(target) == 0) return cudaSuccess;
  require(!job.sharing.is_shared, "a target for each result");
  require(!sums_apart(job) || job.out != job.target, "a result apart from the target");
  if (!sums_apart(job) || job.workers <= kMostMarks)
    return run_decode_threshold(stream, job, nullptr, 0);
  Result workspace = required(rest.get<Buffer>(0));
  const int64_t per_example = size_of(*workspace) / job.examples;
  require(per_example > 0, "a workspace");
  return run_decode_threshold(stream, job, data_of<float>(*workspace), per_example);
}

auto two_operands() { return bind().Arg<Buffer>().Arg<Buffer>(); }

JAXOPS_HANDLER(encode_bitmap, two_operands().Ret<Buffer>().Ret<Buffer>().Ret<Buffer>());
JAXOPS_HANDLER(decode_bitmap, two_operands().Ret<Buffer>());
JAXOPS_HANDLER(
    encode_threshold,
    two_operands().Arg<Buffer>().Ret<Buffer>().Ret<Buffer>().Ret<Buffer>().Ret<Buffer>());
JAXOPS_HANDLER(decode_threshold, two_operands().Ret<Buffer>().RemainingRets());

}  // namespace
}  // namespace jaxops
