// The decoder's first and last launches: planning each file, and padding its image.
#include "common/divisor.cuh"
#include "kernels/jpeg/plan.cuh"

namespace jaxops::jpeg {
namespace {

constexpr int kPlanThreads = 256, kListThreads = 1024, kPadWarps = 8, kPadRows = 32;

static_assert(sizeof(Plan) + sizeof(Codes) + kWorkKinds * 2 * sizeof(int64_t) + 16 <=
              4 * kWorkspacePerFile);

__device__ bool is_transposed(const Header& header) { return header.orientation >= 5; }

__device__ Size turned(const Header& header, Size size) {
  return is_transposed(header) ? Size{size.width, size.height} : size;
}

// As `collate` finds it.
__device__ Size fitted(Size size, Size room) {
  const double scale = min(double(room.height) / size.height, double(room.width) / size.width);
  if (scale >= 1) return size;
  return {max(__double2int_rn(size.height * scale), 1),
          max(__double2int_rn(size.width * scale), 1)};
}

// The most rows whose blocks, with those that their chroma reaches into, have a thread each.
__device__ int tile_height_of(const Header& header) {
  if (header.components == 1) return 128;
  return header.across ? (header.down ? 64 : 56) : (header.down ? 48 : 40);
}

// A part reads past its edges, so it should be large, but a photo needs many to fill the card.
__device__ Size shrunk_part_of(const Plan& plan) {
  const float down = float(plan.header.height) / plan.result.height;
  const float across = float(plan.header.width) / plan.result.width;
  const int source_width = (across < 4 ? 1 : 3) * kTileWidth - 10;
  const int width = clamp(int(source_width / across) - 1, 1, plan.result.width);
  return {clamp(int(kTileThreads / down), 1, kMostPartPixels / width), width};
}

__device__ void place_result(const Job& job, int file, Plan& plan) {
  const int orientation = plan.header.orientation;
  const int64_t pitch = int64_t{job.width} * job.channels;
  plan.origin = job.images + file * pitch * job.height;
  plan.row_step = is_transposed(plan.header) ? job.channels : pitch;
  plan.column_step = is_transposed(plan.header) ? pitch : job.channels;
  if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) {
    plan.origin += (plan.result.height - 1) * plan.row_step, plan.row_step *= -1;
  }
  if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) {
    plan.origin += (plan.result.width - 1) * plan.column_step, plan.column_step *= -1;
  }
}

__global__ void __launch_bounds__(kPlanThreads)
    plan_kernel(const Job job, const Batch batch, uint32_t* scratch) {
  __shared__ Tables tables;
  const int file = blockIdx.x;
  const Header header = job.headers[file];
  const bool is_usable = is_sound(header, job.capacity);
  const int64_t begin = file / job.files_in_shard * job.capacity + header.begin;
  if (threadIdx.x == 0) {
    Plan plan = {};
    int64_t work[kWorkKinds] = {};
    plan.has_failed = !is_usable;
    if (is_usable) {
      plan.header = header;
      plan.record = job.words + begin, plan.scratch = scratch + kScratchPerWord * begin;
      const Size size = {header.height, header.width};
      plan.result = turned(header, fitted(turned(header, size), {job.height, job.width}));
      plan.is_shrunk = plan.result.height != size.height || plan.result.width != size.width;
      plan.tile_height = tile_height_of(header);
      plan.part = plan.is_shrunk ? shrunk_part_of(plan) : Size{plan.tile_height, 4 * kTileWidth};
      place_result(job, file, plan);
      work[plan.is_shrunk ? kShrunkParts : kWholeParts] =
          ceil_div(plan.result.height, plan.part.height) *
          ceil_div(plan.result.width, plan.part.width);
      if (header.kind == kJpeg)
        plan.blocks = Blocks(header), work[kChunks] = ceil_div(header.pieces, kChunkPieces);
    }
    batch.plans[file] = plan;
#pragma unroll
    for (int kind = 0; kind < kWorkKinds; ++kind) batch.lists[kind].firsts[file] = work[kind];
  }
  if (!is_usable || header.kind != kJpeg) return;
  const auto* stored = reinterpret_cast<const uint32_t*>(&tables_of(header, job.words + begin));
  for (int i = threadIdx.x; i < sizeof(Tables) / 4; i += kPlanThreads) {
    reinterpret_cast<uint32_t*>(&tables)[i] = stored[i];
  }
  __syncthreads();
  batch.codes[file].build(tables, threadIdx.x, kPlanThreads);
}

// Turns each file's count of work into its first item.
__global__ void __launch_bounds__(kListThreads) list_kernel(const __grid_constant__ Batch batch) {
  const WorkList& list = batch.lists[blockIdx.x];
  RestartingSums<int64_t, kListThreads> sums;
  for (int64_t first = 0; first <= batch.files; first += kListThreads) {
    const int64_t file = first + threadIdx.x;
    const int64_t before = sums.before(file < batch.files ? list.firsts[file] : 0, false);
    if (file <= batch.files) list.firsts[file] = before;
  }
  if (threadIdx.x == 0) *list.taken = 0;
}

// For a whole warp.
__device__ void clear(uint8_t* begin, uint8_t* end) {
  const int size = end - begin;
  const int head = min(int(-reinterpret_cast<uintptr_t>(begin) % sizeof(uint4)), size);
  const int vectors = (size - head) / sizeof(uint4), tail = head + vectors * sizeof(uint4);
  if (lane() < head) begin[lane()] = 0;
  for (int i = lane(); i < vectors; i += kWarpSize) reinterpret_cast<uint4*>(begin + head)[i] = {};
  if (tail + lane() < size) begin[tail + lane()] = 0;
}

// It comes last, to blank an image whose file turned out to be damaged.
__global__ void __launch_bounds__(kPadWarps* kWarpSize)
    pad_kernel(const Job job, const Batch batch, const Divisor<int> bands) {
  const auto [file, band] = bands.divide(blockIdx.x);
  const Plan& plan = batch.plans[file];
  const Size size = plan.has_failed ? Size{0, 0} : turned(plan.header, plan.result);
  if (band == 0 && threadIdx.x == 0) {
    int32_t* sides = job.sizes + 2 * int64_t{file};
    sides[0] = max(size.height, 1), sides[1] = max(size.width, 1);
    job.ok[file] = !plan.has_failed;
  }
  const int pitch = job.width * job.channels, bottom = min((band + 1) * kPadRows, job.height);
  for (int y = band * kPadRows + warp_in_block(); y < bottom; y += kPadWarps) {
    uint8_t* row = job.images + (int64_t{file} * job.height + y) * pitch;
    clear(row + (y < size.height ? size.width * job.channels : 0), row + pitch);
  }
}

template <class T>
T* take(char*& next, int64_t count) {
  T* taken = reinterpret_cast<T*>(round_up(reinterpret_cast<intptr_t>(next), alignof(T)));
  next = reinterpret_cast<char*>(taken + count);
  return taken;
}

}  // namespace

cudaError_t decode(cudaStream_t stream, const Job& job) {
  Batch batch = {int(job.shards * job.files_in_shard)};
  if (batch.files == 0) return cudaSuccess;
  char* next = static_cast<char*>(job.workspace);
  batch.plans = take<Plan>(next, batch.files), batch.codes = take<Codes>(next, batch.files);
  for (WorkList& list : batch.lists) {
    list = {take<int64_t>(next, batch.files + int64_t{1}), take<unsigned long long>(next, 1)};
  }
  JAXOPS_RETURN_IF_FAILED(launch(plan_kernel, {batch.files, kPlanThreads}, stream, job, batch,
                                 take<uint32_t>(next, 0)));
  JAXOPS_RETURN_IF_FAILED(launch(list_kernel, {kWorkKinds, kListThreads}, stream, batch));
  JAXOPS_RETURN_IF_FAILED(index_blocks(stream, batch));
  JAXOPS_RETURN_IF_FAILED(make_pixels(stream, batch, job.channels));
  const int64_t bands = ceil_div(job.height, kPadRows);
  return launch(pad_kernel, {batch.files * bands, kPadWarps * kWarpSize}, stream, job, batch,
                Divisor<int>(bands));
}

}  // namespace jaxops::jpeg
