// Finds where every block starts, by the self-synchronisation of Huffman codes (Weißenberger and
// Schmidt, "Accelerating JPEG Decompression on GPUs"). A thread starts on its piece with a guessed
// state, and as a rule is in step by the piece's end. Pieces are then decoded again from the state
// that the one before ended in, until nothing changes. That ends even if no guess ever falls into
// step, since each round settles at least one more piece.
#include "kernels/jpeg/plan.cuh"

namespace jaxops::jpeg {
namespace {

constexpr int kFileThreads = 1024;

__device__ bool opens_interval(const Plan& plan, int piece) {
  const Piece* pieces = pieces_of(plan.header, plan.record);
  return piece <= 0 || piece >= plan.header.pieces ||
         pieces[piece].interval != pieces[piece - 1].interval;
}

__device__ int start_byte(const Plan& plan, int piece) {
  const Piece* pieces = pieces_of(plan.header, plan.record);
  return clamp(pieces[clamp(piece, 0, plan.header.pieces)].start, 0, 4 * plan.header.stream_words);
}

template <class Words>
__device__ __forceinline__ int count_blocks(Words words, const Lookup* lookups, Cycle cycle,
                                            State& state, int end) {
  return skip_symbols(words, lookups, cycle, state, end, [](bool, int, int) { return true; });
}

// A chunk in shared memory. A slot holds a piece, and bits are counted from the chunk's first word.
struct Chunk {
  static constexpr int kMostBits = 8 * (kChunkThreads * kPieceBytes + 4);
  static constexpr int kWords = kMostBits / 32 + 2 + kWordsAhead;

  // For the whole block.
  __device__ void load(const Batch& batch, const Work& work) {
    const Plan& plan = work.plan;
    const int first = work.item * kChunkPieces - kLeadPieces;
    const int first_word = start_byte(plan, first) / 4;
    const int count =
        min(start_byte(plan, first + kChunkThreads) / 4 - first_word + 3 + kWordsAhead, kWords);
    const StoredWords stored = {plan.record + first_word};
#pragma unroll 8
    for (int i = threadIdx.x; i < count; i += kChunkThreads) words[i] = stored[i];
    for (int slot = threadIdx.x; slot < kChunkThreads + 2; slot += kChunkThreads) {
      starts[slot] = 8 * (start_byte(plan, first + slot) - 4 * first_word);
      opens[slot] = opens_interval(plan, first + slot);
    }
    copy_together(lookups, batch.codes[work.file].lookups);
    if (threadIdx.x == 0) first_piece = first, first_bit = 32 * first_word;
    __syncthreads();
  }

  __device__ int begin(int slot) const { return clamp(starts[slot], 0, kMostBits); }
  __device__ int end(int slot) const { return min(begin(slot + 1), begin(slot) + 8 * kPieceBytes); }

  Lookup lookups[4];
  uint32_t words[kWords];
  int starts[kChunkThreads + 2];
  bool opens[kChunkThreads + 2];
  int first_piece, first_bit;
};

// What a piece gave from the last few states that it started in. A state that is slow to fall into
// step often meets the track of another guess, and then follows that without decoding.
class Outcomes {
  static constexpr int kKept = 4;

 public:
  __device__ __forceinline__ void add(int start, uint32_t outcome) {
#pragma unroll
    for (int i = kKept - 1; i > 0; --i)
      starts_[i] = starts_[i - 1], outcomes_[i] = outcomes_[i - 1];
    starts_[0] = start + 1, outcomes_[0] = outcome;
  }

  __device__ __forceinline__ bool recall(int start, uint32_t& outcome) const {
    bool is_known = false;
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      if (starts_[i] == start + 1) outcome = outcomes_[i], is_known = true;
    }
    return is_known;
  }

 private:
  int starts_[kKept] = {};  // plus one
  uint32_t outcomes_[kKept] = {};
};

__global__ void __launch_bounds__(kChunkThreads)
    synchronize_kernel(const __grid_constant__ Batch batch) {
  __shared__ Work work;
  __shared__ Chunk chunk;
  // Of the slot before: the state that it ends in, and above that how many blocks it finishes.
  __shared__ uint32_t outcomes[kChunkThreads + 1];
  // The slots to decode, each above its state. They go to the first threads, so that few warps run.
  __shared__ uint32_t stale[kChunkThreads];
  __shared__ unsigned ever_stale;  // It only grows, since to reset it would take a barrier.
  const int slot = threadIdx.x;
  if (slot == 0) ever_stale = 0;
  for (unsigned ever_decoded = 0; work.take(batch, kChunks);) {
    const Plan& plan = work.plan;
    const Cycle cycle(plan.header, plan.blocks);
    outcomes[slot + 1] = 0;
    if (slot == 0) outcomes[0] = 0;
    chunk.load(batch, work);
    const bool matters = !chunk.opens[slot + 1];  // No later piece depends on an interval's last.
    Outcomes known;
    uint16_t start = 0;
    for (bool is_stale = matters;;) {
      if (is_stale) stale[atomicAdd(&ever_stale, 1) - ever_decoded] = slot << 16 | start;
      const int count = __syncthreads_count(is_stale);
      if (count == 0) break;
      ever_decoded += count;
      if (threadIdx.x < count) {
        const int other = stale[threadIdx.x] >> 16, end = chunk.end(other);
        State state = State::unpacked(stale[threadIdx.x], chunk.begin(other));
        const int finished = count_blocks(&chunk.words[0], chunk.lookups, cycle, state, end);
        outcomes[other + 1] = state.packed(end) | finished << 16;
      }
      __syncthreads();
      if (is_stale) known.add(start, outcomes[slot + 1]), is_stale = false;
      bool is_recalled;
      do {
        const uint16_t handed = outcomes[slot];
        __syncthreads();
        is_recalled = handed != start && known.recall(handed, outcomes[slot + 1]);
        if (handed != start) start = handed, is_stale = matters && !is_recalled;
      } while (__syncthreads_or(is_recalled));
    }
    const int piece = chunk.first_piece + slot;
    if (slot >= kLeadPieces && piece < plan.header.pieces) {
      plan.piece_states()[piece] = start | (outcomes[slot + 1] & 0xffff0000);
    }
    if (slot == kChunkThreads - 1 && piece + 1 < plan.header.pieces) {
      plan.seams()[piece + 1] = uint16_t(outcomes[slot + 1]);
    }
  }
}

// Decodes a chunk's pieces again for as long as they started in another state than the one before
// ended in. Returns whether that reached the next chunk.
__device__ bool mend_chunk(const Plan& plan, const Lookup* lookups, int first) {
  volatile uint32_t* seams = plan.seams();
  uint16_t packed = seams[first];
  for (int piece = first; !opens_interval(plan, piece); ++piece) {
    if (piece == first + kChunkPieces) return seams[piece] = packed, true;
    if (uint16_t(plan.piece_states()[piece]) == packed) break;
    const int begin = 8 * start_byte(plan, piece);
    const int end = min(8 * start_byte(plan, piece + 1), begin + 8 * kPieceBytes);
    State state = State::unpacked(packed, begin);
    const int count = count_blocks(StoredWords{plan.record}, lookups,
                                   Cycle(plan.header, plan.blocks), state, end);
    plan.piece_states()[piece] = packed | count << 16;
    packed = state.packed(end);
  }
  return false;
}

// For each file: joins its chunks, and finds the block that each piece starts in.
__global__ void __launch_bounds__(kFileThreads) join_kernel(const __grid_constant__ Batch batch) {
  __shared__ Plan plan;
  copy_together(plan, batch.plans[blockIdx.x]);
  if (blockIdx.x == 0 && threadIdx.x == 0) *batch.lists[kChunks].taken = 0;  // for the next launch
  __syncthreads();
  if (plan.header.kind != kJpeg) return;
  const int pieces = plan.header.pieces;
  // Each round settles one more chunk at least.
  for (int settled = kChunkPieces; settled < pieces; settled += kChunkPieces) {
    bool goes_on = false;
    for (int first = settled + threadIdx.x * kChunkPieces; first < pieces;
         first += kFileThreads * kChunkPieces) {
      goes_on |= mend_chunk(plan, batch.codes[blockIdx.x].lookups, first);
    }
    if (!__syncthreads_or(goes_on)) break;
  }
  RestartingSums<uint32_t, kFileThreads> sums;
  for (int first = 0; first < pieces; first += kFileThreads) {
    const int piece = min(first + int(threadIdx.x), pieces - 1);
    const uint32_t before =
        sums.before(plan.piece_states()[piece] >> 16, opens_interval(plan, piece));
    const int interval = pieces_of(plan.header, plan.record)[piece].interval;
    if (first + threadIdx.x < pieces)
      plan.piece_blocks()[piece] = plan.blocks.first_of(plan.header, interval) + before;
  }
}

__global__ void __launch_bounds__(kChunkThreads)
    locate_kernel(const __grid_constant__ Batch batch) {
  __shared__ Work work;
  __shared__ Chunk chunk;
  while (work.take(batch, kChunks)) {
    const Plan& plan = work.plan;
    chunk.load(batch, work);
    const int slot = threadIdx.x, piece = chunk.first_piece + slot, first_bit = chunk.first_bit;
    if (slot < kLeadPieces || piece >= plan.header.pieces) continue;
    const int64_t interval = pieces_of(plan.header, plan.record)[piece].interval;
    const bool is_last = chunk.opens[slot + 1];
    const Stretch stretch = {chunk.end(slot), chunk.starts[is_last ? slot + 1 : slot + 2], is_last,
                             int(plan.piece_blocks()[piece]),
                             plan.blocks.first_of(plan.header, interval + 1)};
    State state = State::unpacked(plan.piece_states()[piece], chunk.begin(slot));
    int* bits = plan.block_bits();
    const int finished =
        locate_blocks(&chunk.words[0], chunk.lookups, Cycle(plan.header, plan.blocks), state,
                      stretch, [&](int block, int bit) { bits[block] = first_bit + bit; });
    if (finished < 0) batch.plans[work.file].has_failed = true;
  }
}

// For each file: adds up its blocks' DC differences, with a thread for each MCU. A sum has 21 bits
// for each component. It leaves the regular range long before it could spill into the next.
__global__ void __launch_bounds__(kFileThreads)
    predict_kernel(const __grid_constant__ Batch batch) {
  constexpr int kMostInMcu = 6, kSumBits = 21;
  __shared__ Plan plan;
  __shared__ Codes codes;
  copy_together(plan, batch.plans[blockIdx.x]);
  __syncthreads();
  if (plan.header.kind != kJpeg || plan.has_failed) return;
  copy_together(codes, batch.codes[blockIdx.x]);
  __syncthreads();
  const Blocks& blocks = plan.blocks;
  const auto component_of = [&](int i) { return max(i + 1 - blocks.luma_in_mcu, 0); };
  RestartingSums<uint64_t, kFileThreads> sums;
  bool is_regular = true;
  for (int first = 0; first < blocks.mcus; first += kFileThreads) {
    const int mcu = first + threadIdx.x, count = mcu < blocks.mcus ? blocks.in_mcu : 0;
    int* bits = plan.block_bits() + int64_t{mcu} * blocks.in_mcu;
    int starts[kMostInMcu], differences[kMostInMcu];
    uint64_t own = 0;
#pragma unroll
    for (int i = 0; i < kMostInMcu; ++i) starts[i] = i < count ? plan.bounded_bit(bits[i]) : 0;
#pragma unroll
    for (int i = 0; i < kMostInMcu; ++i) {
      if (i >= count) break;
      differences[i] =
          read_dc_difference({plan.record}, codes.lookups[component_of(i) ? 2 : 0], starts[i]);
      own += uint64_t(differences[i]) << kSumBits * component_of(i);
    }
    constexpr uint64_t kMiddle = 1 << (kSumBits - 1);
    uint64_t sum = sums.before(own, mcu % plan.header.interval_mcus == 0) +
                   kMiddle * (1 | 1 << kSumBits | 1ull << 2 * kSumBits);
#pragma unroll
    for (int i = 0; i < kMostInMcu; ++i) {
      if (i >= count) break;
      const int shift = kSumBits * component_of(i), step = codes.steps[component_of(i)].of_dc();
      sum += uint64_t(differences[i]) << shift;
      const int quantized = (sum >> shift) % (2 * kMiddle) - kMiddle;
      is_regular &= is_regular_dc(quantized, step);
      bits[i] = starts[i], plan.dcs()[mcu * blocks.in_mcu + i] = unsigned(quantized) * step;
    }
  }
  if (!is_regular) batch.plans[blockIdx.x].has_failed = true;
}

}  // namespace

cudaError_t index_blocks(cudaStream_t stream, const Batch& batch) {
  Grid resident = {0, kChunkThreads};
  const Grid by_file = {batch.files, kFileThreads};
  JAXOPS_RETURN_IF_FAILED(resident_grid(synchronize_kernel, resident));
  JAXOPS_RETURN_IF_FAILED(launch(synchronize_kernel, resident, stream, batch));
  JAXOPS_RETURN_IF_FAILED(launch(join_kernel, by_file, stream, batch));
  JAXOPS_RETURN_IF_FAILED(launch(locate_kernel, resident, stream, batch));
  return launch(predict_kernel, by_file, stream, batch);
}

}  // namespace jaxops::jpeg
