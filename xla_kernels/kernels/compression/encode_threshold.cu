// The threshold encoder, in one pass. A block streams a tile into the residual as if the message
// had room for all its hits, and ranks them with a scan. It learns how many came before by Merrill
// and Garland's decoupled look-back, but only after it has streamed its next tile: by then the
// earlier ones are done, and it need not wait. The tiles in flight as the message fills up are done
// again.
#include <algorithm>
#include <cub/block/block_scan.cuh>

#include "common/divisor.cuh"
#include "common/launch.cuh"
#include "kernels/compression/message.cuh"
#include "kernels/compression/span.cuh"

namespace jaxops {
namespace {

constexpr int kThreads = 256;
constexpr int kVectors = 8;  // of a thread: a byte for each makes a uint64
constexpr int kAtOnce = 2;
constexpr int kMostBlocks = 1536;  // more than a large GPU runs at once
constexpr int kVisitsInFlight = 2 * kMostBlocks;
static_assert(kScanTileBytes == kThreads * kVectors * kVectorBytes);
constexpr int kLookBackWindows = 4;  // Tiles finish faster than one window's loads come back.

// What a block tells the later ones, in one word, so that it needs no fence. 0 is nothing yet.
__device__ int own_hits_state(int hits) { return hits + 1; }
__device__ int all_hits_state(int hits) { return ~hits; }
__device__ int hits_in(int state) { return state < 0 ? ~state : state - 1; }

// For a whole warp. Returns how many hits all earlier visits had, and publishes the new total.
__device__ int look_back(volatile int32_t* states, int visit, int hits) {
  const auto peek = [&](int at) { return at < 0 ? all_hits_state(0) : states[at]; };
  int before = 0;
  for (int at = visit - 1 - lane();; at -= kLookBackWindows * kWarpSize) {
    int seen[kLookBackWindows];
#pragma unroll
    for (int i = 0; i < kLookBackWindows; ++i) seen[i] = peek(at - i * kWarpSize);
#pragma unroll
    for (int i = 0; i < kLookBackWindows; ++i) {
      while (__any_sync(kWholeWarp, seen[i] == 0)) {
        __nanosleep(200);
        seen[i] = peek(at - i * kWarpSize);
      }
      const unsigned complete = __ballot_sync(kWholeWarp, seen[i] < 0);
      const bool counts = complete == 0 || lane() < __ffs(complete);
      before += __reduce_add_sync(kWholeWarp, counts ? hits_in(seen[i]) : 0);
      if (complete == 0) continue;
      if (lane() == 0) states[visit] = all_hits_state(before + hits);
      return before;
    }
  }
}

struct Plan {
  Encoding job;
  PerExample<int32_t> starts;
  Divisor<int> visits;  // of an example
  int32_t* states;
  int32_t* tickets;  // how many visits have been handed out
};

// What a block keeps of a tile. The masks have a byte for each vector, and so a thread's have
// kVectors vectors in a row.
struct Hits {
  uint64_t masks[kThreads], signs[kThreads];
  int ranks[kThreads];  // of each thread's first
  int count;
  int ticket;
};

// A block's turn at a tile. The tile that holds `start` has two: the first, from there on, and the
// last, up to there.
template <class Stored>
class Visit {
  using T = Wide<Stored>;
  static constexpr int kValues = kPerVector<Stored>, kTile = kScanTileBytes / sizeof(Stored);

 public:
  __device__ __forceinline__ Visit(const Plan& plan, Hits& hits) : job_(plan.job), hits_(hits) {
    const auto [example, visit] = plan.visits.divide(hits.ticket);
    const int tiles = plan.visits.value() - 1;
    example_ = example, visit_ = visit, is_last_ = visit == tiles;
    unsigned start = plan.starts.data[example_ * plan.starts.stride];
    if (start >= job_.size) start = 0;
    const int tile = start / kTile + visit;
    origin_ = unsigned(tile < tiles ? tile : tile - tiles) * kTile;
    begin_ = visit == 0 ? start : 0, end_ = is_last_ ? start : job_.size;
    threshold_ = usable(job_.threshold.data[example_ * job_.threshold.stride]);
    states_ = plan.states + (hits.ticket - visit);
  }

  __device__ __forceinline__ void stream() const {
    const int long_ago = visit_ < kVisitsInFlight ? 0 : states_[visit_ - kVisitsInFlight];
    const bool known_full = long_ago < 0 && hits_in(long_ago) >= capacity();
    write_residual(known_full ? NAN : level_of(threshold_), [](unsigned) { return true; });
    __syncthreads();

    using Scan = cub::BlockScan<int, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ Scan::TempStorage storage;
    int count;
    Scan(storage).ExclusiveSum(__popcll(hits_.masks[threadIdx.x]), hits_.ranks[threadIdx.x], count);
    if (threadIdx.x == 0) states_[visit_] = own_hits_state(hits_.count = count);
  }

  __device__ __forceinline__ void write_entries() const {
    __shared__ int hits_before;
    __shared__ unsigned first_unsent;
    int32_t* message = job_.messages + int64_t{example_} * job_.length;
    if (threadIdx.x < kWarpSize) {
      const int before = look_back(states_, visit_, hits_.count);
      if (lane() == 0) hits_before = before, first_unsent = 0;
      if (lane() == 0 && is_last_) {
        const int count = job_.counts[example_] = min(before + hits_.count, capacity());
        write_header(message, count, job_.size, threshold_, Kind::kThreshold);
      }
    }
    __syncthreads();

    const int room = capacity() - hits_before;
    int rank = hits_.ranks[threadIdx.x];
    // With no room, the masks may lack hits: some warps may have known that the message was full.
    uint64_t left = room > 0 ? hits_.masks[threadIdx.x] : 0;
    for (; left && rank <= room; left &= left - 1, ++rank) {
      const int bit = __ffsll(left) - 1;
      const int index = origin_ + (threadIdx.x * kVectors + bit / 8) * kValues + bit % 8;
      if (rank == room) {
        first_unsent = index;
      } else {
        const bool negative = hits_.signs[threadIdx.x] >> bit & 1;
        message[kHeaderWords + hits_before + rank] = negative ? ~index : index + 1;
      }
    }
    if (hits_.count <= max(room, 0)) return;
    __syncthreads();
    write_residual(level_of(threshold_), [&](unsigned at) { return at < first_unsent; });
  }

 private:
  __device__ int capacity() const { return job_.length - kHeaderWords; }

  // Takes `level` from the elements that reach it and have room, and notes them in the masks.
  template <class HasRoom>
  __device__ __forceinline__ void write_residual(T level, HasRoom has_room) const {
    const int64_t row = int64_t{example_} * job_.size;
    const int64_t source = job_.sharing.source_of(example_) * job_.size;
#pragma unroll 1
    for (int vector = threadIdx.x; vector < kVectors * kThreads; vector += kAtOnce * kThreads) {
      const Span<Stored, kAtOnce, kThreads * kValues> elements(origin_ + vector * kValues, begin_,
                                                               end_);
      uint4 vectors[kAtOnce];
      elements.load(static_cast<const Stored*>(job_.x) + source, vectors);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        T values[kValues];
        unpack_values<Stored>(vectors[i], values);
        unsigned mask = 0, signs = 0;
#pragma unroll
        for (int j = 0; j < kValues; ++j) {
          if (values[j] < 0) signs |= 1 << j;
          if (fabs(values[j]) >= level && has_room(elements.position(i) + j)) {
            mask |= 1 << j;
            values[j] -= copysign(level, values[j]);
          }
        }
        vectors[i] = pack_values<Stored>(values);
        reinterpret_cast<uint8_t*>(hits_.masks)[vector + i * kThreads] = mask;
        reinterpret_cast<uint8_t*>(hits_.signs)[vector + i * kThreads] = signs;
      }
      elements.store(static_cast<Stored*>(job_.residual) + row, vectors);
    }
  }

  const Encoding& job_;
  Hits& hits_;
  int example_, visit_;
  bool is_last_;
  unsigned origin_, begin_, end_;
  float threshold_;
  volatile int32_t* states_;
};

template <class Stored>
__global__ void __launch_bounds__(kThreads, 6) encode_kernel(const __grid_constant__ Plan plan) {
  __shared__ Hits kept[2];
  for (int turn = 0;; ++turn) {
    Hits &now = kept[turn % 2], &earlier = kept[1 - turn % 2];
    if (threadIdx.x == 0) now.ticket = atomicAdd(plan.tickets, 1);
    __syncthreads();
    const bool exists = now.ticket < plan.job.examples * plan.visits.value();
    if (exists) Visit<Stored>(plan, now).stream();
    if (turn > 0) Visit<Stored>(plan, earlier).write_entries();
    if (!exists) return;
    __syncthreads();
  }
}

int visits_of(DType dtype, int size) {
  return ceil_div(int64_t{size} * size_of(dtype), kScanTileBytes) + 1;
}

}  // namespace

int64_t scan_states(DType dtype, int size) { return visits_of(dtype, size) + 1; }

cudaError_t run_encode_threshold(cudaStream_t stream, const Encoding& job,
                                 PerExample<int32_t> start, int32_t* workspace) {
  if (job.examples == 0) return cudaSuccess;
  const int visits = visits_of(job.dtype, job.size);
  const int64_t all_visits = job.examples * visits;
  if (all_visits > INT_MAX - kMostBlocks) return cudaErrorInvalidConfiguration;
  const auto clear = [&](int32_t* words, int64_t count) {
    return cudaMemsetAsync(words, 0, count * sizeof(int32_t), stream);
  };
  JAXOPS_RETURN_IF_FAILED(clear(job.messages, job.examples * job.length));
  JAXOPS_RETURN_IF_FAILED(clear(workspace, all_visits + 1));
  const Plan plan = {job, start, Divisor<int>(visits), workspace, workspace + all_visits};
  return dispatch(FloatTypes(), job.dtype, [&](auto type) {
    return launch(encode_kernel<typename decltype(type)::type>,
                  {std::min<int64_t>(all_visits, kMostBlocks), kThreads}, stream, plan);
  });
}

}  // namespace jaxops
