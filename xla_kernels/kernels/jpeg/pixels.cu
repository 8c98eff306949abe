// A block of threads makes a part of an image, tile by tile. It stores the tiles' pixels as they
// are, or for an image that shrinks, sums them in shared memory.
#include "common/staging.cuh"
#include "kernels/jpeg/tile.cuh"

namespace jaxops::jpeg {
namespace {

constexpr int kWarps = kTileThreads / kWarpSize;

__device__ void store_pixel(const Plan& plan, int channels, int y, int x, uint32_t color) {
  uint8_t* pixel = plan.origin + y * plan.row_step + x * plan.column_step;
  pixel[0] = color;
  if (channels == 3) pixel[1] = color >> 8, pixel[2] = color >> 16;
}

class WholePart {
 public:
  static constexpr WorkKind kKind = kWholeParts;
  static constexpr int kResidentBlocks = 4;

  struct Memory {
    uint32_t rows[kWarps][3 * kWarpSize];
  };

  __device__ WholePart(const Plan& plan, Memory& memory, const Rectangle& result, int channels)
      : source(result),
        plan_(plan),
        row_(memory.rows[warp_in_block()]),
        channels_(channels),
        stores_words_(channels == 3 && plan.header.orientation == 1 &&
                      (reinterpret_cast<uintptr_t>(plan.origin) | plan.row_step) % 4 == 0) {}

  // The padding later overwrites what a row's last word holds beyond the image.
  __device__ __forceinline__ void add_row(const Rectangle& tile, int y,
                                          const Colors& colors) const {
    if (stores_words_) {
      __syncwarp();
      row_[3 * lane()] = __byte_perm(colors[0], colors[1], 0x4210);
      row_[3 * lane() + 1] = __byte_perm(colors[1], colors[2], 0x5421);
      row_[3 * lane() + 2] = __byte_perm(colors[2], colors[3], 0x6542);
      __syncwarp();
      auto* words =
          reinterpret_cast<uint32_t*>(plan_.origin + y * plan_.row_step + 3 * tile.left) + lane();
#pragma unroll
      for (int i = 0; i < 3 * kWarpSize; i += kWarpSize) {
        if (4 * (i + lane()) < 3 * (tile.right - tile.left)) __stwb(words + i, row_[i + lane()]);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kPixelsInLane; ++i) {
      const int x = tile.left + kPixelsInLane * lane() + i;
      if (x < tile.right) store_pixel(plan_, channels_, y, x, colors[i]);
    }
  }

  __device__ void finish() const {}

  const Rectangle source;

 private:
  const Plan& plan_;
  uint32_t* row_;
  int channels_;
  bool stores_words_;
};

// A triangle as wide as two of the result's pixels, along one axis of a part. Places are counted
// from the first source pixel that the part sees, so floats hold them well.
struct Triangle {
  __device__ Triangle(int size, int new_size, int result_begin, int result_end)
      : count(result_end - result_begin) {
    const double scale = double(size) / new_size, centre = (result_begin + 0.5) * scale - 0.5;
    begin = max(int(floor(centre - scale)) + 1, 0),
    end = min(int(ceil(centre + count * scale)), size);
    first_centre = centre - begin, spacing = scale, per_spacing = 1 / scale;
  }

  // The last result whose centre is at or before a source pixel. Only it and the next see that one.
  __device__ int result_before(int pixel) const {
    return floorf((pixel - begin - first_centre) * per_spacing);
  }
  __device__ float centre_of(int result) const { return fmaf(result, spacing, first_centre); }
  __device__ float weight(int pixel, float centre) const {
    return __saturatef(1 - fabsf(pixel - begin - centre) * per_spacing);
  }
  __device__ int first_tap(float centre) const {
    return max(begin + __float2int_ru(centre - spacing), begin);
  }
  __device__ int end_of_taps(float centre) const {
    return min(begin + __float2int_ru(centre + spacing), end);
  }

  __device__ float total_of(int result) const {
    const float centre = centre_of(result);
    float total = 0;
    for (int tap = first_tap(centre); tap < end_of_taps(centre); ++tap)
      total += weight(tap, centre);
    return total;
  }

  int count, begin, end;
  float first_centre, spacing, per_spacing;
};

class ShrunkPart {
  // Integers add up to the same bits in any order.
  static constexpr int kFractionBits = 22;

 public:
  static constexpr WorkKind kKind = kShrunkParts;
  static constexpr int kResidentBlocks = 3;

  struct Memory {
    uint4 rows[kWarps][kWarpSize];
    int sums[3][kMostPartPixels];
    float per_row[kTileThreads], per_column[kTileThreads];  // The weights' totals, inverted.
  };

  __device__ ShrunkPart(const Plan& plan, Memory& memory, const Rectangle& result, int channels)
      : plan_(plan),
        memory_(memory),
        result_(result),
        channels_(channels),
        rows_(plan.header.height, plan.result.height, result.top, result.bottom),
        columns_(plan.header.width, plan.result.width, result.left, result.right) {
    source = {rows_.begin, columns_.begin, rows_.end, columns_.end};
    if (threadIdx.x < rows_.count)
      memory.per_row[threadIdx.x] = (1 << kFractionBits) / rows_.total_of(threadIdx.x);
    if (threadIdx.x < columns_.count)
      memory.per_column[threadIdx.x] = 1 / columns_.total_of(threadIdx.x);
    for (int i = threadIdx.x; i < rows_.count * columns_.count; i += kTileThreads) {
      for (auto& sums : memory.sums) sums[i] = 0;
    }
    __syncthreads();
  }

  __device__ __forceinline__ void add_row(const Rectangle& tile, int y,
                                          const Colors& colors) const {
    __syncwarp();
    memory_.rows[warp_in_block()][lane()] = {colors[0], colors[1], colors[2], colors[3]};
    __syncwarp();
    const uint32_t* pixels =
        reinterpret_cast<const uint32_t*>(memory_.rows[warp_in_block()]) - tile.left;
    const int above = rows_.result_before(y);
    float down[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const bool exists = unsigned(above + i) < rows_.count;
      down[i] =
          exists ? rows_.weight(y, rows_.centre_of(above + i)) * memory_.per_row[above + i] : 0;
    }
    const int end = min(columns_.result_before(tile.right - 1) + 2, columns_.count);
#pragma unroll 1
    for (int column = max(columns_.result_before(tile.left), 0) + lane(); column < end;
         column += kWarpSize) {
      const float centre = columns_.centre_of(column);
      const int last = min(columns_.end_of_taps(centre), tile.right);
      float sums[3] = {};
#pragma unroll 2
      for (int x = max(columns_.first_tap(centre), tile.left); x < last; ++x) {
        const float weight = columns_.weight(x, centre);
#pragma unroll
        for (int c = 0; c < 3; ++c)
          sums[c] = fmaf(weight,
                         __uint_as_float(__byte_perm(pixels[x], 0x4b000000, 0x7440 + c)) - 0x1p23f,
                         sums[c]);
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (down[i] == 0) continue;
        const float weight = down[i] * memory_.per_column[column];
#pragma unroll
        for (int c = 0; c < 3; ++c)
          atomicAdd(&memory_.sums[c][(above + i) * columns_.count + column],
                    __float2int_rn(weight * sums[c]));
      }
    }
  }

  __device__ void finish() const {
    __syncthreads();
    for (int i = threadIdx.x; i < rows_.count * columns_.count; i += kTileThreads) {
      const auto level = [&](int c) {
        return (memory_.sums[c][i] + (1 << (kFractionBits - 1))) >> kFractionBits;
      };
      store_pixel(plan_, channels_, result_.top + i / columns_.count,
                  result_.left + i % columns_.count, as_bytes(level(0), level(1), level(2), 0));
    }
  }

  Rectangle source;

 private:
  const Plan& plan_;
  Memory& memory_;
  Rectangle result_;
  int channels_;
  Triangle rows_, columns_;
};

template <class Part>
struct PartMemory {
  Work work;
  TileMemory tile;
  typename Part::Memory part;
};

template <class Part>
__global__ void __launch_bounds__(kTileThreads, Part::kResidentBlocks)
    pixels_kernel(const __grid_constant__ Batch batch, int channels) {
  auto& memory = *reinterpret_cast<PartMemory<Part>*>(dynamic_shared());
  const Work& work = memory.work;
  const Plan& plan = work.plan;
  while (memory.work.take(batch, Part::kKind)) {
    if (plan.has_failed) continue;
    if (plan.header.kind == kJpeg) memory.tile.load_codes(batch.codes[work.file]);
    const int parts_across = (plan.result.width - 1) / plan.part.width + 1;
    const int top = work.item / parts_across * plan.part.height,
              left = work.item % parts_across * plan.part.width;
    const Part part(plan, memory.part,
                    {top, left, min(top + plan.part.height, plan.result.height),
                     min(left + plan.part.width, plan.result.width)},
                    channels);
    const Rectangle& source = part.source;
    bool is_regular = true;
#pragma unroll 1
    for (int y = source.top & ~7; y < source.bottom; y += plan.tile_height) {
#pragma unroll 1
      for (int x = source.left & ~7; x < source.right; x += kTileWidth) {
        const Rectangle pixels = {y, x, min(y + plan.tile_height, source.bottom),
                                  min(x + kTileWidth, source.right)};
        const Tile tile(plan, memory.tile, pixels);
        is_regular &= tile.decode();
        tile.each_row(source.top, [&](int row, Colors& colors) {
          if (channels == 1) {
#pragma unroll
            for (uint32_t& color : colors) color = grey_of(color);
          }
          part.add_row(pixels, row, colors);
        });
      }
    }
    part.finish();
    if (!is_regular) batch.plans[work.file].has_failed = true;
  }
}

template <class Part>
cudaError_t make_parts(cudaStream_t stream, const Batch& batch, int channels) {
  Grid grid = {0, kTileThreads, sizeof(PartMemory<Part>)};
  JAXOPS_RETURN_IF_FAILED(allow_dynamic_shared<sizeof(PartMemory<Part>)>(pixels_kernel<Part>));
  JAXOPS_RETURN_IF_FAILED(resident_grid(pixels_kernel<Part>, grid));
  return launch(pixels_kernel<Part>, grid, stream, batch, channels);
}

}  // namespace

cudaError_t make_pixels(cudaStream_t stream, const Batch& batch, int channels) {
  JAXOPS_RETURN_IF_FAILED(make_parts<ShrunkPart>(stream, batch, channels));
  return make_parts<WholePart>(stream, batch, channels);
}

}  // namespace jaxops::jpeg
