// A tile of an image: its blocks go from the stream to samples in shared memory, each in a thread
// of its own, and a warp then makes a row's colours. No coefficient ever lies in global memory.
#pragma once

#include "kernels/jpeg/plan.cuh"
#include "kernels/jpeg/samples.h"

namespace jaxops::jpeg {

// In pixels, up to but not including `bottom` and `right`.
struct Rectangle {
  int top, left, bottom, right;
};

constexpr int kPixelsInLane = kTileWidth / kWarpSize;
using Colors = uint32_t[kPixelsInLane];

struct TileMemory {
  static constexpr int kPitch = kTileWidth;

  // For the whole block.
  __device__ void load_codes(const Codes& codes) {
    copy_together(for_ac[0], codes.lookups[1]);
    copy_together(for_ac[1], codes.lookups[3]);
    constexpr int kWords = sizeof(steps) / 4;
    static_assert(kWords <= kTileThreads);
    if (threadIdx.x < kWords) {
      reinterpret_cast<uint32_t*>(steps)[threadIdx.x] =
          reinterpret_cast<const uint32_t*>(codes.steps)[threadIdx.x];
    }
  }

  union {
    uint4 columns[8][kTileThreads];                     // of each thread's coefficients
    uint8_t samples[sizeof(columns) / kPitch][kPitch];  // the components, one below the other
  };
  Lookup for_ac[2];
  Steps steps[3];
};

static_assert(sizeof(TileMemory::columns[0]) == 1 << kColumnShift);

class Tile {
 public:
  // The rectangle starts on a block's corner.
  __device__ __forceinline__ Tile(const Plan& plan, TileMemory& memory, const Rectangle& pixels)
      : plan_(plan), memory_(memory), pixels_(pixels), upsampling_(plan.header) {
    const auto first = [](const ChromaAxis& axis, int begin) { return axis.neighbour(begin) / 8; };
    const auto end = [](const ChromaAxis& axis, int end) {
      return max(axis.own(end - 1), axis.neighbour(end - 1)) / 8 + 1;
    };
    luma_ = {pixels.top / 8, pixels.left / 8, (pixels.bottom + 7) / 8, (pixels.right + 7) / 8};
    chroma_ = {first(upsampling_.rows, pixels.top), first(upsampling_.columns, pixels.left),
               end(upsampling_.rows, pixels.bottom), end(upsampling_.columns, pixels.right)};
  }

  // For the whole block, which it waits for. Returns false if this thread's block is irregular.
  __device__ __forceinline__ bool decode() const {
    if (plan_.header.kind != kJpeg) return true;
    int index = threadIdx.x, component = 0;
    if (index >= area(luma_)) index -= area(luma_), component = 1;
    if (component == 1 && index >= area(chroma_)) index -= area(chroma_), component = 2;
    const Rectangle blocks = component ? chroma_ : luma_;
    const bool has_block = component < plan_.header.components && index < area(blocks);
    const int width = blocks.right - blocks.left;
    const int row = __fdividef(index + 0.5f, width), column = index - row * width;

    uint32_t samples[8][2];
    bool is_regular = true;
    __syncthreads();
    if (has_block) {
      const int block =
          plan_.blocks.index_of(plan_.header, component, blocks.top + row, blocks.left + column);
      const int bit = plan_.bounded_bit(plan_.block_bits()[block]);
      const uint16_t dc = plan_.dcs()[block];
#pragma unroll
      for (int i = 0; i < 8; ++i) memory_.columns[i][threadIdx.x] = {i == 0 ? dc : 0u, 0, 0, 0};
      char* own = reinterpret_cast<char*>(&memory_.columns[0][threadIdx.x]);
      is_regular = read_ac({plan_.record}, bit, memory_.for_ac[component > 0],
                           memory_.steps[component], [&](int place, int coefficient) {
                             *reinterpret_cast<int16_t*>(own + place) = coefficient;
                           });
      asm volatile("" ::: "memory");  // The compiler takes int16 and uint4 never to overlap.
      is_regular &= inverse_dct(
          [&](int i, uint32_t (&pairs)[4]) {
            const uint4 column = memory_.columns[i][threadIdx.x];
            pairs[0] = column.x, pairs[1] = column.y, pairs[2] = column.z, pairs[3] = column.w;
          },
          samples);
    }
    __syncthreads();
    if (has_block) {
      uint8_t* corner = &memory_.samples[first_row_of(component) + 8 * row][8 * column];
#pragma unroll
      for (int y = 0; y < 8; ++y)
        *reinterpret_cast<uint2*>(corner + y * TileMemory::kPitch) = {samples[y][0], samples[y][1]};
    }
    __syncthreads();
    return is_regular;
  }

  // Calls `visit(y, colors)` for this warp's rows from `top` on, with a lane's pixels. Those past
  // the tile's right edge are arbitrary.
  template <class Visit>
  __device__ __forceinline__ void each_row(int top, Visit visit) const {
    const auto rows = [&](auto colors_at) {
#pragma unroll 1
      for (int y = max(top, pixels_.top) + warp_in_block(); y < pixels_.bottom;
           y += kTileThreads / kWarpSize) {
        Colors colors;
        colors_at(y, colors);
        visit(y, colors);
      }
    };
    const Header& header = plan_.header;
    if (header.kind == kPixels) {
      rows([&](int y, Colors& colors) { read_pixels(y, colors); });
    } else if (header.components == 1) {
      rows([&](int y, Colors& colors) {
        const uint32_t luma = word_at(0, y - pixels_.top);
#pragma unroll
        for (int i = 0; i < kPixelsInLane; ++i) colors[i] = color_of_grey(byte_of(luma, i));
      });
    } else if (header.across) {
      rows([&](int y, Colors& colors) { colors_of_half_width(y, colors); });
    } else {
      rows([&](int y, Colors& colors) { colors_of_whole_width(y, colors); });
    }
  }

 private:
  static __device__ int area(const Rectangle& blocks) {
    return (blocks.bottom - blocks.top) * (blocks.right - blocks.left);
  }
  static __device__ uint32_t byte_of(uint32_t word, int i) {
    return __byte_perm(word, 0, 0x4440 + i);
  }

  __device__ int first_row_of(int component) const {
    return 8 * ((component > 0) * (luma_.bottom - luma_.top) +
                (component > 1) * (chroma_.bottom - chroma_.top));
  }

  __device__ uint32_t word_at(int component, int row) const {
    return reinterpret_cast<const uint32_t*>(
        memory_.samples[first_row_of(component) + row])[lane()];
  }

  __device__ __forceinline__ void read_pixels(int y, Colors& colors) const {
    const Header& header = plan_.header;
    const int to_next = header.components == 3;
#pragma unroll
    for (int i = 0; i < kPixelsInLane; ++i) {
      const int x = min(pixels_.left + kPixelsInLane * lane() + i, pixels_.right - 1);
      const uint8_t* pixel = reinterpret_cast<const uint8_t*>(plan_.record) +
                             (int64_t{y} * header.width + x) * header.components;
      colors[i] = __ldg(pixel) | __ldg(pixel + to_next) << 8 | __ldg(pixel + 2 * to_next) << 16;
    }
  }

  __device__ __forceinline__ void colors_of_whole_width(int y, Colors& colors) const {
    const ChromaAxis& rows = upsampling_.rows;
    const int own = rows.own(y) - 8 * chroma_.top;
    const uint32_t luma = word_at(0, y - pixels_.top);
    uint32_t chroma[] = {word_at(1, own), word_at(2, own)};
    if (rows.is_smooth) {
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        const uint32_t neighbour = word_at(1 + c, rows.neighbour(y) - 8 * chroma_.top);
        const auto every_other = [&](int shift) {
          const uint32_t blend =
              upsampling_.blend(chroma[c] >> shift & 0xff00ff, neighbour >> shift & 0xff00ff);
          return upsampling_.rounded(4 * blend, y, 0) << shift;
        };
        chroma[c] = every_other(0) | every_other(8);
      }
    }
#pragma unroll
    for (int i = 0; i < kPixelsInLane; ++i) {
      colors[i] = color_of(byte_of(luma, i), byte_of(chroma[0], i), byte_of(chroma[1], i));
    }
  }

  __device__ __forceinline__ void colors_of_half_width(int y, Colors& colors) const {
    const auto &rows = upsampling_.rows, &columns = upsampling_.columns;
    const int to_cr = (first_row_of(2) - first_row_of(1)) * TileMemory::kPitch;
    const auto row_at = [&](int row) {
      return memory_.samples[first_row_of(1) + row - 8 * chroma_.top] - 8 * chroma_.left;
    };
    const uint8_t *own = row_at(rows.own(y)), *neighbour = row_at(rows.neighbour(y));
    // The lane's two samples, and one on either side.
    uint32_t down[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int x = clamp(pixels_.left / 2 + 2 * lane() + i - 1, 0, columns.last);
      down[i] = upsampling_.blend(own[x] | own[x + to_cr] << 16,
                                  neighbour[x] | neighbour[x + to_cr] << 16);
    }
    const uint32_t luma = word_at(0, y - pixels_.top);
#pragma unroll
    for (int i = 0; i < kPixelsInLane; ++i) {
      const uint32_t middle = down[1 + i / 2],
                     side = columns.is_smooth ? down[i / 2 + i % 2 * 2] : middle;
      const uint32_t both = upsampling_.rounded(upsampling_.blend(middle, side), y, i);
      colors[i] = color_of(byte_of(luma, i), both & 255, both >> 16);
    }
  }

  const Plan& plan_;
  TileMemory& memory_;
  Rectangle pixels_, luma_, chroma_;  // The last two are in blocks.
  Upsampling upsampling_;
};

}  // namespace jaxops::jpeg
