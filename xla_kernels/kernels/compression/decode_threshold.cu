// The threshold decoder. Messages are scattered one launch after another, which fixes the order of
// the additions: within a message, each element comes once. A stack is rounded to a 16-bit target
// once, so it can't be summed in the result: see sum_by_marks and sum_in_parts.
#include <algorithm>

#include "common/divisor.cuh"
#include "common/launch.cuh"
#include "kernels/compression/message.cuh"
#include "kernels/compression/span.cuh"

namespace jaxops {
namespace {

constexpr int kThreads = 256;
constexpr int kConvertedPerThread = 8;
constexpr int kMostBlocksForNan = 512;  // With few entries, more would only slow good messages.

// Two bits for each message of a stack: kUp or kDown if it names the element, and both for NaN.
using Marks = uint16_t;
static_assert(2 * kMostMarks == 8 * sizeof(Marks));
constexpr unsigned kUp = 1, kDown = 2;
constexpr int kMarkedVectors = 2;  // of a thread

// Room for some of each example's elements. A row begins at the next address aligned for T.
template <class T>
struct Rows {
  const void* data;
  int64_t stride_bytes;

  __device__ T* row(int64_t example) const {
    const uintptr_t address = reinterpret_cast<uintptr_t>(data) + example * stride_bytes;
    return reinterpret_cast<T*>((address + sizeof(T) - 1) & ~(sizeof(T) - 1));
  }
};

// A thread among those of its example.
struct Place {
  __device__ Place(Divisor<int> blocks) : stride(int64_t{blocks.value()} * kThreads) {
    const auto [quotient, block] = blocks.divide(blockIdx.x);
    example = quotient;
    first = int64_t{block} * kThreads + threadIdx.x;
  }

  int64_t example, first, stride;
};

template <class From, class To>
__global__ void convert_kernel(Rows<From> from, Rows<To> to, int count, Divisor<int> blocks) {
  const Place place(blocks);
  const From* __restrict__ source = from.row(place.example);
  To* __restrict__ target = to.row(place.example);
#pragma unroll kConvertedPerThread
  for (int64_t i = place.first; i < count; i += place.stride) target[i] = To(source[i]);
}

// Adds one message's entries for the `count` elements from `begin` on, which `sums` holds. If it
// holds Marks, marks them instead.
template <class Sum>
__global__ void scatter_kernel(const Decoding job, int64_t worker, Rows<Sum> sums, int begin,
                               int count, Divisor<int> blocks) {
  const Place place(blocks);
  const int32_t* message =
      job.stacks.data + place.example * job.stacks.stride + worker * job.length;
  Sum* row = sums.row(place.example);
  constexpr bool kMarks = std::is_same_v<Sum, Marks>;
  if (!header_fits(message, Kind::kThreshold, job.size, job.length)) {
    for (int64_t i = place.first; i < count; i += place.stride)
      row[i] = Sum(kMarks ? kUp | kDown : NAN);
    return;
  }
  if (place.first >= message[0]) return;
  const Wide<Sum> threshold = threshold_of(message);
  const int entry = message[kHeaderWords + place.first];
  const int64_t at = int64_t{entry < 0 ? ~entry : entry - 1} - begin;
  if (at < 0 || at >= count) return;
  if constexpr (kMarks) {
    row[at] |= (entry < 0 ? kDown : kUp) << 2 * worker;
  } else {
    row[at] = Sum(Wide<Sum>(row[at]) + (entry < 0 ? -threshold : threshold));
  }
}

// Replaces the result's marks with the target plus their steps.
template <class Stored>
__global__ void add_marks_kernel(const Decoding job, Divisor<int> blocks) {
  constexpr int kValues = kPerVector<Stored>, kStride = kThreads * kValues;
  const auto [example, block] = blocks.divide(blockIdx.x);
  const int64_t start = int64_t{example} * job.size;
  const int32_t* stack = job.stacks.data + example * job.stacks.stride;
  const Span<Stored, kMarkedVectors, kStride> span(
      (block * unsigned{kMarkedVectors * kThreads} + threadIdx.x) * kValues, 0, job.size);
  uint4 vectors[kMarkedVectors], marked[kMarkedVectors];
  span.load(static_cast<const Stored*>(job.target) + start, vectors);
  span.load(static_cast<const Stored*>(job.out) + start, marked);
#pragma unroll
  for (int i = 0; i < kMarkedVectors; ++i) {
    float sums[kValues];
    unsigned marks[kValues];
    unpack_values<Stored>(vectors[i], sums);
    unpack_values<Marks>(marked[i], marks);
#pragma unroll
    for (int j = 0; j < kValues; ++j) {
      while (marks[j]) {
        const int worker = (__ffs(marks[j]) - 1) / 2;
        const unsigned mark = marks[j] >> 2 * worker & (kUp | kDown);
        const float threshold = threshold_of(stack + int64_t{worker} * job.length);
        sums[j] += mark == kUp ? threshold : mark == kDown ? -threshold : NAN;
        marks[j] ^= mark << 2 * worker;
      }
    }
    vectors[i] = pack_values<Stored>(sums);
  }
  span.store(static_cast<Stored*>(job.out) + start, vectors);
}

template <class From, class To>
cudaError_t convert(cudaStream_t stream, int64_t examples, Rows<From> from, Rows<To> to,
                    int count) {
  const int blocks = ceil_div(count, kThreads * kConvertedPerThread);
  return launch(convert_kernel<From, To>, {examples * blocks, kThreads}, stream, from, to, count,
                Divisor<int>(blocks));
}

template <class Sum>
cudaError_t scatter(cudaStream_t stream, const Decoding& job, Rows<Sum> sums, int begin,
                    int count) {
  const int for_nan = std::min<int>(ceil_div(count, 16 * kThreads), kMostBlocksForNan);
  const int blocks = std::max<int>(ceil_div(job.length - kHeaderWords, kThreads), for_nan);
  for (int64_t worker = 0; worker < job.workers; ++worker) {
    JAXOPS_RETURN_IF_FAILED(launch(scatter_kernel<Sum>, {job.examples * blocks, kThreads}, stream,
                                   job, worker, sums, begin, count, Divisor<int>(blocks)));
  }
  return cudaSuccess;
}

// The result has just the room to note what a few messages do to each element.
template <class Stored>
cudaError_t sum_by_marks(cudaStream_t stream, const Decoding& job) {
  const int64_t row_bytes = job.size * int64_t{sizeof(Marks)};
  JAXOPS_RETURN_IF_FAILED(cudaMemsetAsync(job.out, 0, job.examples * row_bytes, stream));
  JAXOPS_RETURN_IF_FAILED(scatter(stream, job, Rows<Marks>{job.out, row_bytes}, 0, job.size));
  const int blocks = ceil_div(job.size, kThreads * kMarkedVectors * kPerVector<Stored>);
  return launch(add_marks_kernel<Stored>, {job.examples * blocks, kThreads}, stream, job,
                Divisor<int>(blocks));
}

// Sums in float32, a part at a time. The result's last two thirds are room for the
// sums of its first third, and so on, until what is left fits the workspace.
template <class Stored>
cudaError_t sum_in_parts(cudaStream_t stream, const Decoding& job, float* workspace,
                         int64_t workspace_size) {
  const auto rows_from = [&](const void* array, int begin) -> Rows<Stored> {
    return {static_cast<const Stored*>(array) + begin, job.size * int64_t{sizeof(Stored)}};
  };
  for (int begin = 0, count; begin < job.size; begin += count) {
    const int left = job.size - begin;
    Rows<float> sums = {workspace, workspace_size * int64_t{sizeof(float)}};
    count = std::min<int64_t>(left, workspace_size);
    if (const int third = (left - 1) / 3; third > count) {  // One element may go to alignment.
      count = third;
      const Rows<Stored> unwritten = rows_from(job.out, begin + count);
      sums = {unwritten.data, unwritten.stride_bytes};
    }
    JAXOPS_RETURN_IF_FAILED(
        convert(stream, job.examples, rows_from(job.target, begin), sums, count));
    JAXOPS_RETURN_IF_FAILED(scatter(stream, job, sums, begin, count));
    JAXOPS_RETURN_IF_FAILED(convert(stream, job.examples, sums, rows_from(job.out, begin), count));
  }
  return cudaSuccess;
}

}  // namespace

cudaError_t run_decode_threshold(cudaStream_t stream, const Decoding& job, float* workspace,
                                 int64_t workspace_size) {
  if (job.examples == 0 || job.size == 0) return cudaSuccess;
  return dispatch(FloatTypes(), job.dtype, [&](auto type) {
    using Stored = typename decltype(type)::type;
    if constexpr (sizeof(Stored) < sizeof(float)) {
      if (job.workers > kMostMarks)
        return sum_in_parts<Stored>(stream, job, workspace, workspace_size);
      if (sums_apart(job)) return sum_by_marks<Stored>(stream, job);
    }
    const int64_t row_bytes = job.size * int64_t{sizeof(Stored)};
    if (job.out != job.target) {
      JAXOPS_RETURN_IF_FAILED(cudaMemcpyAsync(job.out, job.target, job.examples * row_bytes,
                                              cudaMemcpyDeviceToDevice, stream));
    }
    return scatter(stream, job, Rows<Stored>{job.out, row_bytes}, 0, job.size);
  });
}

}  // namespace jaxops
