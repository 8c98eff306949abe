// A team of threads, from one to a whole block, reads each row once. A thread keeps the largest
// logit so far, and the sum of exponentials below it. Short rows have one thread each, and their
// warp stages them in shared memory.
#include "kernels/cross_entropy.h"

#include "common/dispatch.cuh"
#include "common/divisor.cuh"
#include "common/launch.cuh"
#include "common/staging.cuh"

namespace jaxops {
namespace {

constexpr int kThreads = 256, kVectorsAtOnce = 4, kValuesAtOnce = 8;
constexpr int kStagingThreads = 128, kMostStagedRowBytes = 256;

struct Teams {
  int size_bits;
  bool uses_vectors;
  int staged_bytes;  // for each warp, or 0
  Divisor<int64_t> inner;
};

// Unlike __expf, it spends no instructions on subnormal results.
__device__ float exponential(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x * 1.44269504f));
  return result;
}

__device__ double exponential(double x) { return exp(x); }

// A thread's share of its row. Vectors cover the classes from `head` up to `tail`.
template <class Stored>
struct Share {
  static constexpr int kInVector = kVectorBytes / sizeof(Stored);

  __device__ Share(const CrossEntropy& job, const Teams& teams, int64_t row)
      : team(1 << teams.size_bits), member(threadIdx.x & (team - 1)) {
    const auto [outer, inner] = teams.inner.divide(job.sharing.source_of(row));
    start = outer * job.depth * job.inner + inner;
    logits = static_cast<const Stored*>(job.logits.data) + start;
    const int to_aligned = (-misalignment(logits) & (kVectorBytes - 1)) / sizeof(Stored);
    head = teams.uses_vectors ? min(to_aligned, job.depth) : job.depth;
    vectors = (job.depth - head) / kInVector;
    singles = job.depth - vectors * kInVector;
    if (teams.staged_bytes == 0) return;
    const int64_t first = __shfl_sync(kWholeWarp, row, 0);
    const char* source = reinterpret_cast<const char*>(logits - (row - first) * job.depth);
    room = dynamic_shared() + threadIdx.x / kWarpSize * teams.staged_bytes;
    bytes = min(job.rows - first, int64_t{kWarpSize}) * job.depth * sizeof(Stored);
    const int64_t from = first * job.depth * sizeof(Stored);
    begin_stage_in(room, source, bytes, is_inside(from, bytes, job.logits.size * sizeof(Stored)));
    finish_stage_in();
    logits =
        reinterpret_cast<const Stored*>(room + misalignment(source)) + (row - first) * job.depth;
    // Rows of an even number of words would all start on a few banks.
    if (job.depth * sizeof(Stored) % 8 == 0)
      turn = lane() * max(4 / int(sizeof(Stored)), 1) % job.depth;
  }

  __device__ unsigned class_of_single(unsigned i) const {
    if (i >= head) return i + vectors * kInVector;
    return i + turn < head ? i + turn : i + turn - head;
  }

  // Calls `visit(values, i)` for a few of the thread's vectors, loaded together, in turn.
  template <class Visit>
  __device__ __forceinline__ void each_vector(Visit visit) const {
    const uint4* all = reinterpret_cast<const uint4*>(logits + head);
#pragma unroll 1
    for (int first = member; first < vectors; first += kVectorsAtOnce * team) {
      uint4 loaded[kVectorsAtOnce];
#pragma unroll
      for (int v = 0; v < kVectorsAtOnce; ++v) {
        if (first + v * team < vectors) loaded[v] = __ldg(all + first + v * team);
      }
#pragma unroll
      for (int v = 0; v < kVectorsAtOnce; ++v) {
        if (first + v * team >= vectors) break;
        Wide<Stored> values[kInVector];
        unpack_values<Stored>(loaded[v], values);
        visit(values, first + v * team);
      }
    }
  }

  // Calls `visit(values, first)` for the thread's singles from `first` on. Those past the end are
  // minus infinity.
  template <class Visit>
  __device__ __forceinline__ void each_single(int64_t stride, Visit visit) const {
#pragma unroll 1
    for (unsigned first = member; first < singles; first += kValuesAtOnce * team) {
      Wide<Stored> values[kValuesAtOnce];
#pragma unroll
      for (int i = 0; i < kValuesAtOnce; ++i) {
        const unsigned at = first + i * team;
        values[i] = at < singles ? Wide<Stored>(logits[class_of_single(at) * stride]) : -INFINITY;
      }
      visit(values, first);
    }
  }

  int team, member;
  int64_t start;
  const Stored* logits;
  int head, vectors, singles, turn = 0;
  char* room = nullptr;  // where the warp has staged its rows, which are that many bytes
  int bytes;
};

template <class T>
struct Tally {
  // While all logits are minus infinity, that can't be subtracted from them.
  static constexpr T kLowest = std::numeric_limits<T>::lowest();

  template <int kCount>
  __device__ __forceinline__ void add_exponentials(const T (&values)[kCount]) {
    T most = largest;
#pragma unroll
    for (const T x : values) most = fmax(most, x);
    T own = 0;
#pragma unroll
    for (const T x : values) own += exponential(x - most);
    exponentials = fma(exponentials, exponential(largest - most), own), largest = most;
  }

  __device__ void merge(const Tally& other) {
    const T most = fmax(largest, other.largest);
    exponentials = exponentials * exponential(largest - most) +
                   other.exponentials * exponential(other.largest - most);
    largest = most, sum += other.sum;
  }

  // The first of each `team` lanes gets the total.
  __device__ void merge_lanes(int team) {
    for (int distance = team / 2; distance > 0; distance /= 2) {
      const auto theirs = [&](T x) { return __shfl_xor_sync(kWholeWarp, x, distance); };
      merge({theirs(largest), theirs(exponentials), theirs(sum)});
    }
  }

  T largest, exponentials, sum;
};

template <class Stored>
__global__ void __launch_bounds__(kThreads)
    cross_entropy_kernel(const CrossEntropy job, const Teams teams, Wide<Stored>* losses) {
  using T = Wide<Stored>;
  const int64_t own_row = thread_in_grid() >> teams.size_bits, row = min(own_row, job.rows - 1);
  const Share<Stored> share(job, teams, row);
  const unsigned its_class = job.classes[row];
  const bool counts = its_class < job.depth;
  const T chosen = counts && share.member == 0 ? T(share.logits[its_class * job.inner]) : 0;
  // Classes that are masked with the lowest finite number would overflow a plain sum.
  const T scale = T(0.25f) / (1u << (31 - __clz(job.depth)));
  Tally<T> tally = {Tally<T>::kLowest};
  share.each_vector([&](const auto& values, int) {
    tally.add_exponentials(values);
    T own = 0;
#pragma unroll
    for (const T x : values) own = fma(x, scale, own);
    tally.sum += own;
  });
  share.each_single(job.inner, [&](const auto& values, unsigned first) {
    tally.add_exponentials(values);
#pragma unroll
    for (int i = 0; i < kValuesAtOnce; ++i) {
      if (first + i * share.team < share.singles) tally.sum = fma(values[i], scale, tally.sum);
    }
  });
  tally.merge_lanes(min(share.team, kWarpSize));
  if (share.team > kWarpSize) {
    __shared__ Tally<T> of_warps[kThreads / kWarpSize];
    if (lane() == 0) of_warps[threadIdx.x / kWarpSize] = tally;
    __syncthreads();
    tally = of_warps[lane() % (kThreads / kWarpSize)];
    tally.merge_lanes(kThreads / kWarpSize);
  }
  if (share.member > 0 || own_row > row) return;
  const T smoothing = static_cast<const T*>(job.smoothing)[row * job.smoothing_stride];
  const T log_total = log(tally.exponentials);
  // A class without weight may be masked out with minus infinity.
  const auto weighted = [&](T weight, T x) {
    return weight == 0 ? 0 : weight * (tally.largest - x);
  };
  const T loss = log_total + weighted(1 - smoothing, chosen) +
                 weighted(smoothing, tally.sum / (scale * job.depth));
  losses[row] = counts ? loss : 0;
  T* normalizer = static_cast<T*>(job.normalizers) + 2 * row;
  normalizer[0] = tally.largest, normalizer[1] = log_total;
}

template <class Stored>
__global__ void __launch_bounds__(kThreads)
    cross_entropy_gradient_kernel(const CrossEntropy job, const Teams teams,
                                  const Wide<Stored>* cotangents, Stored* gradient) {
  using T = Wide<Stored>;
  // The last rows are still in the cache.
  const int64_t block = gridDim.x - 1 - blockIdx.x;
  const int64_t own_row = (block * blockDim.x + threadIdx.x) >> teams.size_bits;
  const int64_t row = min(own_row, job.rows - 1);
  Share<Stored> share(job, teams, row);
  const unsigned its_class = job.classes[row];
  const bool counts = its_class < job.depth;
  const T smoothing = static_cast<const T*>(job.smoothing)[row * job.smoothing_stride];
  const T* normalizer = static_cast<const T*>(job.normalizers) + 2 * row;
  const T largest = normalizer[0], cotangent = cotangents[row];
  const T scale = cotangent * exponential(-normalizer[1]);
  const T off = cotangent * smoothing / job.depth, on = off + cotangent * (1 - smoothing);
  const auto slope = [&](T x, bool is_on) {
    return counts ? fma(scale, exponential(x - largest), is_on ? -on : -off) : 0;
  };
  Stored* own = share.room ? const_cast<Stored*>(share.logits) : gradient + share.start;
  if (own_row > row) share.vectors = share.singles = 0;
  share.each_vector([&](auto& values, int vector) {
    const unsigned on_at = its_class - share.head - vector * share.kInVector;
#pragma unroll
    for (int i = 0; i < share.kInVector; ++i) values[i] = slope(values[i], i == on_at);
    reinterpret_cast<uint4*>(own + share.head)[vector] = pack_values<Stored>(values);
  });
  share.each_single(job.inner, [&](const auto& values, unsigned first) {
#pragma unroll
    for (int i = 0; i < kValuesAtOnce; ++i) {
      const unsigned single = first + i * share.team, at = share.class_of_single(single);
      if (single < share.singles) own[at * job.inner] = slope(values[i], at == its_class);
    }
  });
  if (!share.room || own_row - lane() >= job.rows) return;
  __syncwarp();
  stage_out(reinterpret_cast<char*>(gradient + (own_row - lane()) * job.depth), share.room,
            share.bytes);
}

Teams teams_for(const CrossEntropy& job, bool may_use_vectors) {
  const int bytes = size_of(job.logits.dtype);
  const bool is_in_runs = may_use_vectors && job.inner == 1;
  if (is_in_runs && !job.sharing.is_shared && int64_t{job.depth} * bytes <= kMostStagedRowBytes) {
    const int room = round_up(kWarpSize * job.depth * bytes, kVectorBytes) + 2 * kVectorBytes;
    return {0, false, room, Divisor(job.inner)};
  }
  const bool uses_vectors = is_in_runs;
  const int64_t each = uses_vectors ? kVectorsAtOnce * kVectorBytes / bytes : kValuesAtOnce;
  // Rows that lie side by side need no team to coalesce, but a few long ones do to fill the GPU.
  constexpr int64_t kEnoughThreads = 1 << 17;
  int bits = 0;
  while ((each << bits) < job.depth && (1 << bits) < kThreads &&
         (job.inner < kWarpSize || (job.rows << bits) < kEnoughThreads)) {
    ++bits;
  }
  if (kWarpSize < (1 << bits) && (1 << bits) < kThreads) bits = 5;
  return {bits, uses_vectors, 0, Divisor(job.inner)};
}

Grid grid_for(const CrossEntropy& job, const Teams& teams) {
  const int threads = teams.staged_bytes ? kStagingThreads : kThreads;
  return {ceil_div(job.rows << teams.size_bits, threads), threads,
          threads / kWarpSize * teams.staged_bytes};
}

using LogitTypes = TypeList<float, __nv_bfloat16, __half, double>;

}  // namespace

cudaError_t cross_entropy_losses(cudaStream_t stream, const CrossEntropy& job, void* losses) {
  if (job.rows == 0) return cudaSuccess;
  const Teams teams = teams_for(job, true);
  return dispatch(LogitTypes(), job.logits.dtype, [&](auto type) {
    using Stored = typename decltype(type)::type;
    return launch(cross_entropy_kernel<Stored>, grid_for(job, teams), stream, job, teams,
                  static_cast<Wide<Stored>*>(losses));
  });
}

cudaError_t cross_entropy_gradient(cudaStream_t stream, const CrossEntropy& job,
                                   const void* cotangents, void* gradient) {
  if (job.rows == 0) return cudaSuccess;
  const Teams teams = teams_for(job, misalignment(gradient) == misalignment(job.logits.data));
  return dispatch(LogitTypes(), job.logits.dtype, [&](auto type) {
    using Stored = typename decltype(type)::type;
    return launch(cross_entropy_gradient_kernel<Stored>, grid_for(job, teams), stream, job, teams,
                  static_cast<const Wide<Stored>*>(cotangents), static_cast<Stored*>(gradient));
  });
}

}  // namespace jaxops
