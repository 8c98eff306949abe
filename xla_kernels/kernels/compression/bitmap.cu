// The bitmap codec. A warp takes 32 words of a message, one to a lane, and their 512 elements in
// whole vectors. So a word's elements lie in neighbouring lanes, and shuffles join or deal them.
#include <algorithm>

#include "common/divisor.cuh"
#include "common/launch.cuh"
#include "kernels/compression/message.cuh"
#include "kernels/compression/span.cuh"

namespace jaxops {
namespace {

constexpr int kMostThreads = 256;
constexpr int kMessagesAtOnce = 8;
constexpr unsigned kMagnitudeBit = 1, kSignBit = 1 << kElementsPerWord;

template <class Stored>
struct Words {
  static constexpr int kValues = kPerVector<Stored>;
  static constexpr int kVectors = kElementsPerWord / kValues;   // of a thread, and of a word
  static constexpr int kWordsPerVector = kWarpSize / kVectors;  // across the warp
  using Elements = Span<Stored, kVectors, kWarpSize * kValues>;

  __device__ Words(Divisor<int> blocks_per_example) {
    const auto [quotient, block] = blocks_per_example.divide(blockIdx.x);
    example = quotient;
    first = block * blockDim.x + threadIdx.x - lane();
  }

  __device__ Elements elements(int size) const {
    return Elements(unsigned(first) * kElementsPerWord + lane() * kValues, 0, size);
  }

  // Which of the warp's words this lane's vector is part of, and where in it.
  static __device__ int word_of(int vector) { return vector * kWordsPerVector + lane() / kVectors; }
  static __device__ int shift() { return lane() % kVectors * kValues; }

  int64_t example;
  int first;  // the warp's first word, after the header
};

template <class Stored>
__global__ void __launch_bounds__(kMostThreads)
    encode_kernel(const Encoding job, Divisor<int> blocks_per_example) {
  using W = Words<Stored>;
  const W words(blocks_per_example);
  const auto elements = words.elements(job.size);
  uint4 vectors[W::kVectors];
  elements.load(static_cast<const Stored*>(job.x) + job.sharing.source_of(words.example) * job.size,
                vectors);
  const float threshold = usable(job.threshold.data[words.example * job.threshold.stride]);
  const Wide<Stored> level = level_of(threshold);

  const int own_vector = lane() % W::kVectors;
  unsigned own_word = 0;
#pragma unroll
  for (int i = 0; i < W::kVectors; ++i) {
    Wide<Stored> values[W::kValues];
    unpack_values<Stored>(vectors[i], values);
    unsigned word = 0;
#pragma unroll
    for (int j = 0; j < W::kValues; ++j) {
      const bool magnitude = fabs(values[j]) >= level, sign = values[j] <= -level / 2;
      if (magnitude) word |= kMagnitudeBit << j;
      if (sign) word |= kSignBit << j;
      if (sign) {
        values[j] += magnitude ? level : level / 2;
      } else if (magnitude) {
        values[j] -= level;
      }
    }
    vectors[i] = pack_values<Stored>(values);
    word <<= W::shift();
#pragma unroll
    for (int distance = 1; distance < W::kVectors; distance *= 2) {
      word |= __shfl_xor_sync(kWholeWarp, word, distance);
    }
    if (i == own_vector) own_word = word;
  }
  elements.store(static_cast<Stored*>(job.residual) + words.example * job.size, vectors);

  int32_t* message = job.messages + words.example * job.length;
  const int at = kHeaderWords + words.first + W::word_of(own_vector);
  if (at < job.length) message[at] = own_word;
  if (at == kHeaderWords) write_header(message, job.size, job.size, threshold, Kind::kBitmap);

  // One atomic a block: they all go to one address.
  __shared__ int warp_counts[kMostThreads / kWarpSize];
  const int sent = __popc((own_word | own_word << kElementsPerWord) >> kElementsPerWord);
  const int warp_count = __reduce_add_sync(kWholeWarp, sent);
  if (lane() == 0) warp_counts[threadIdx.x / kWarpSize] = warp_count;
  __syncthreads();
  if (threadIdx.x >= kWarpSize) return;
  const int count =
      __reduce_add_sync(kWholeWarp, lane() < blockDim.x / kWarpSize ? warp_counts[lane()] : 0);
  if (lane() == 0 && count > 0) atomicAdd(job.counts + words.example, count);
}

template <class Stored, int kAtOnce>
__global__ void __launch_bounds__(kMostThreads, sizeof(Stored) < 8 ? 4 : 2)
    decode_kernel(const Decoding job, Divisor<int> blocks_per_example) {
  using W = Words<Stored>;
  using T = Wide<Stored>;
  const W words(blocks_per_example);
  const auto elements = words.elements(job.size);
  uint4 vectors[W::kVectors];
  elements.load(
      static_cast<const Stored*>(job.target) + job.sharing.source_of(words.example) * job.size,
      vectors);
  T sums[W::kVectors][W::kValues];

  const int32_t* stack = job.stacks.data + words.example * job.stacks.stride;
  const int at = kHeaderWords + words.first + lane();
  unsigned own_words[kAtOnce];
  float own_threshold = 0;  // that of message `lane` among those at hand
  bool fits = true;
  // Every load of a round is asked for before the first is used.
  const auto fetch = [&](int64_t done) {
#pragma unroll
    for (int m = 0; m < kAtOnce; ++m) {
      const bool exists = done + m < job.workers && at < job.length;
      own_words[m] = exists ? __ldg(stack + (done + m) * job.length + at) : 0;
    }
    if (lane() >= kAtOnce || done + lane() >= job.workers) return;
    const int32_t* message = stack + (done + lane()) * job.length;
    fits &= header_fits(message, Kind::kBitmap, job.size, job.length);
    own_threshold = threshold_of(message);
  };

  fetch(0);
#pragma unroll
  for (int i = 0; i < W::kVectors; ++i) unpack_values<Stored>(vectors[i], sums[i]);
  for (int64_t done = 0; done < job.workers; fetch(done += kAtOnce)) {
#pragma unroll
    for (int m = 0; m < kAtOnce; ++m) {
      if (done + m >= job.workers) break;
      const T threshold = __shfl_sync(kWholeWarp, own_threshold, m);
#pragma unroll
      for (int i = 0; i < W::kVectors; ++i) {
        const unsigned word = __shfl_sync(kWholeWarp, own_words[m], W::word_of(i)) >> W::shift();
        // Three conditional additions take half the integer instructions of choosing a step.
        const unsigned signs = word >> kElementsPerWord;
        const unsigned up = word & ~signs, down = word & signs, half_down = signs & ~word;
#pragma unroll
        for (int j = 0; j < W::kValues; ++j) {
          if (up >> j & 1) sums[i][j] += threshold;
          if (down >> j & 1) sums[i][j] -= threshold;
          if (half_down >> j & 1) sums[i][j] -= threshold / 2;
        }
      }
    }
  }

  const bool all_fit = __all_sync(kWholeWarp, fits);
#pragma unroll
  for (int i = 0; i < W::kVectors; ++i) {
    if (!all_fit) {
      for (T& sum : sums[i]) sum = NAN;
    }
    vectors[i] = pack_values<Stored>(sums[i]);
  }
  elements.store(static_cast<Stored*>(job.out) + words.example * job.size, vectors);
}

template <class Job>
cudaError_t launch_on_words(void (*kernel)(Job, Divisor<int>), cudaStream_t stream,
                            const Job& job) {
  const int words = job.length - kHeaderWords;
  const int threads = std::min<int>(round_up(words, kWarpSize), kMostThreads);
  const int blocks = ceil_div(words, threads);
  return launch(kernel, {job.examples * blocks, threads}, stream, job, Divisor<int>(blocks));
}

}  // namespace

cudaError_t run_encode_bitmap(cudaStream_t stream, const Encoding& job) {
  if (job.examples == 0) return cudaSuccess;
  JAXOPS_RETURN_IF_FAILED(cudaMemsetAsync(job.counts, 0, job.examples * sizeof(int32_t), stream));
  return dispatch(FloatTypes(), job.dtype, [&](auto type) {
    return launch_on_words(encode_kernel<typename decltype(type)::type>, stream, job);
  });
}

cudaError_t run_decode_bitmap(cudaStream_t stream, const Decoding& job) {
  return dispatch(FloatTypes(), job.dtype, [&](auto type) {
    using Stored = typename decltype(type)::type;
    return launch_on_words(
        job.workers > 1 ? decode_kernel<Stored, kMessagesAtOnce> : decode_kernel<Stored, 1>, stream,
        job);
  });
}

}  // namespace jaxops
