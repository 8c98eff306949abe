// What the decoder's kernels share: a plan for each file, and lists of work over all files.
//
// The host never sees the headers, so launches have fixed sizes, and blocks take work from a list
// until it is empty. Records may overlap, and then so does their scratch memory: a place that is
// read from there is bounded before it is used.
#pragma once

#include <cub/block/block_scan.cuh>

#include "common/arithmetic.cuh"
#include "common/launch.cuh"
#include "kernels/jpeg/decode.h"
#include "kernels/jpeg/huffman.h"

namespace jaxops::jpeg {

// A block of threads takes a chunk of pieces. It starts some pieces early, to fall into step: where
// it hasn't, one thread must mend the chunk.
constexpr int kChunkThreads = 256, kLeadPieces = 16, kChunkPieces = kChunkThreads - kLeadPieces;

// Pixels are made a tile at a time, with a thread for each block of samples.
constexpr int kTileThreads = 256, kTileWidth = 4 * kWarpSize;

// An image that shrinks is summed a part at a time.
constexpr int kMostPartPixels = 2048;

struct Size {
  int height, width;
};

struct alignas(16) Plan {
  Header header;
  Blocks blocks;
  bool is_shrunk;
  int has_failed;
  Size result;  // before it is turned upright
  Size part;    // of the result, that a block of threads makes
  int tile_height;
  const uint32_t* record;
  uint32_t* scratch;
  // The result's first pixel, and the bytes to the next row and column, wherever those are turned.
  uint8_t* origin;
  int64_t row_step, column_step;

  // For each block, where it starts, and later where its AC symbols do.
  __device__ int* block_bits() const { return reinterpret_cast<int*>(scratch); }
  // For each piece, the state that it starts in, and above that how many blocks it finishes.
  __device__ uint32_t* piece_states() const { return scratch + blocks.count; }
  // For each piece, the block that it starts in.
  __device__ uint32_t* piece_blocks() const { return piece_states() + header.pieces; }
  // Until those are known: for a chunk's first piece, the state that the chunk before ended in.
  __device__ uint32_t* seams() const { return piece_blocks(); }
  __device__ int16_t* dcs() const {
    return reinterpret_cast<int16_t*>(piece_blocks() + header.pieces);
  }

  __device__ int bounded_bit(int bit) const { return clamp(bit, 0, 32 * header.stream_words); }
};

enum WorkKind { kChunks, kWholeParts, kShrunkParts, kWorkKinds };

struct WorkList {
  int64_t* firsts;  // for each file, and the total
  unsigned long long* taken;
};

struct Batch {
  int files;
  Plan* plans;
  Codes* codes;
  WorkList lists[kWorkKinds];
};

// Copies in 16 bytes at a time, for a whole block of threads.
template <class T>
__device__ __forceinline__ void copy_together(T& target, const T& source) {
  for (int i = threadIdx.x; i < sizeof(T) / sizeof(uint4); i += blockDim.x) {
    reinterpret_cast<uint4*>(&target)[i] = reinterpret_cast<const uint4*>(&source)[i];
  }
}

// A block's item of work. It lives in shared memory.
struct Work {
  // For the whole block, which it waits for before and after. Returns false if none is left.
  __device__ bool take(const Batch& batch, WorkKind kind) {
    __syncthreads();
    if (threadIdx.x < kWarpSize) {
      const WorkList& list = batch.lists[kind];
      const int64_t taken = __shfl_sync(kWholeWarp, lane() == 0 ? atomicAdd(list.taken, 1) : 0, 0);
      int first = 0;
      for (int count = batch.files + 1; count > 1;) {
        const int step = (count - 1) / kWarpSize + 1;
        const bool is_before = lane() * step < count && list.firsts[first + lane() * step] <= taken;
        const int skipped = (__popc(__ballot_sync(kWholeWarp, is_before)) - 1) * step;
        first += skipped, count = min(step, count - skipped);
      }
      if (lane() == 0) file = first, item = taken - list.firsts[first];
      if (first < batch.files) copy_together(plan, batch.plans[first]);
    }
    __syncthreads();
    return file < batch.files;
  }

  static_assert(sizeof(Plan) <= kWarpSize * sizeof(uint4), "One warp copies it.");

  Plan plan;
  int file, item;
};

// Running sums over a whole block's values, call after call, that start again where told to.
template <class T, int kThreads>
class RestartingSums {
  struct Sum {
    T value;
    int restarts;
  };
  using Scan = cub::BlockScan<Sum, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

 public:
  // The sum of the values before this thread's.
  __device__ __forceinline__ T before(T value, bool restarts) {
    __shared__ typename Scan::TempStorage storage;
    const auto join = [](Sum a, Sum b) {
      return b.restarts ? b : Sum{a.value + b.value, a.restarts};
    };
    Sum own, all;
    __syncthreads();
    Scan(storage).InclusiveScan(Sum{value, restarts}, own, join, all);
    const T sum = join(so_far_, own).value;
    so_far_ = join(so_far_, all);
    return sum - value;
  }

 private:
  Sum so_far_ = {};
};

// As many blocks as the card holds at once.
template <class Kernel>
cudaError_t resident_grid(Kernel kernel, Grid& grid) {
  int device, processors, each;
  JAXOPS_RETURN_IF_FAILED(cudaGetDevice(&device));
  JAXOPS_RETURN_IF_FAILED(
      cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
  JAXOPS_RETURN_IF_FAILED(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, grid.threads,
                                                                        grid.shared_bytes));
  grid.blocks = processors * each;
  return cudaSuccess;
}

// Finds every block's AC symbols and its DC coefficient.
cudaError_t index_blocks(cudaStream_t stream, const Batch& batch);

// Writes the images' own pixels.
cudaError_t make_pixels(cudaStream_t stream, const Batch& batch, int channels);

}  // namespace jaxops::jpeg
