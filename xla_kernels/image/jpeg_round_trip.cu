// What libjpeg loses of an image. A block of threads makes a strip's samples, and each thread takes
// 8 × 8 of them through the DCT, the quantizer and back. A second launch then makes the colours, by
// the decoder's arithmetic. jpeg.py is the jnp twin.
#include "image/levels.cuh"
#include "kernels/jpeg/samples.h"

namespace jaxops::tone {
namespace {

constexpr int kSide = 8, kStripWidth = 256,
              kLumaThreads = kJpegUnitSide * kStripWidth / (kSide * kSide);

// Those of the standard's annex K, for luma and for chroma.
// clang-format off
__device__ const uint8_t kQuantizers[2][kSide * kSide] = {
    {16, 11, 10, 16, 24, 40, 51, 61,      12, 12, 14, 19, 26, 58, 60, 55,
     14, 13, 16, 24, 40, 57, 69, 56,      14, 17, 22, 29, 51, 87, 80, 62,
     18, 22, 37, 56, 68, 109, 103, 77,    24, 35, 55, 64, 81, 104, 113, 92,
     49, 64, 78, 87, 103, 121, 120, 101,  72, 92, 95, 98, 112, 100, 103, 99},
    {17, 18, 24, 47, 99, 99, 99, 99,      18, 21, 26, 66, 99, 99, 99, 99,
     24, 26, 56, 99, 99, 99, 99, 99,      47, 66, 99, 99, 99, 99, 99, 99,
     99, 99, 99, 99, 99, 99, 99, 99,      99, 99, 99, 99, 99, 99, 99, 99,
     99, 99, 99, 99, 99, 99, 99, 99,      99, 99, 99, 99, 99, 99, 99, 99}};
// clang-format on

// A picture has its luma there, and for RGB then Cb and Cr at half the sides.
struct Planes {
  template <int kChannels>
  __device__ uint8_t* of(int64_t picture, int component) const {
    const int64_t area = int64_t{height} * width;
    return data + picture * kChannels * area + (component ? area + (component - 1) * area / 4 : 0);
  }

  uint8_t* data;
  int height, width;
};

class alignas(8) Quantizer {
 public:
  Quantizer() = default;

  __device__ Quantizer(int base, float quality) {
    const int whole = fminf(fmaxf(quality, 1), 100),
              percent = whole < 50 ? 5000 / whole : 200 - 2 * whole;
    step_ = min(max((base * percent + 50) / 100, 1), 255);
    reciprocal_ = 0xffffffffu / (kSide * step_) + 1;
  }

  // The DCT leaves its coefficients eight times too large.
  __device__ __forceinline__ int rounded(int coefficient) const {
    const int size = step_ * __umulhi(abs(coefficient) + kSide / 2 * step_, reciprocal_);
    return coefficient < 0 ? -size : size;
  }

 private:
  uint32_t step_, reciprocal_;
};

// Along one axis, times 2^(13 - kBits).
template <int kBits>
__device__ __forceinline__ void dct_of_line(int (&x)[kSide]) {
  uint32_t odd[4];
  jpeg::odd_half(x[0] - x[7], x[1] - x[6], x[2] - x[5], x[3] - x[4], odd);
  const int a = x[0] + x[7], b = x[1] + x[6], c = x[2] + x[5], d = x[3] + x[4];
  const int even[] = {(a + d + b + c) * 8192, (a - d) * 10703 + (b - c) * 4433,
                      (a + d - b - c) * 8192, (a - d) * 4433 - (b - c) * 10704};
#pragma unroll
  for (int i = 0; i < kSide; ++i)
    x[i] = ((i % 2 ? int(odd[i / 2]) : even[i / 2]) + (1 << (kBits - 1))) >> kBits;
}

__device__ __forceinline__ void round_trip(const uint8_t* from, const Quantizer* quantizers,
                                           uint8_t* to, int to_next_row) {
  int rows[kSide][kSide];
#pragma unroll
  for (int row = 0; row < kSide; ++row) {
    const uint2 bytes = *reinterpret_cast<const uint2*>(from + row * kStripWidth);
#pragma unroll
    for (int i = 0; i < kSide; ++i)
      rows[row][i] = int((i < 4 ? bytes.x : bytes.y) >> i % 4 * 8 & 255) - 128;
    dct_of_line<11>(rows[row]);
  }
  uint32_t samples[kSide][2];
  jpeg::inverse_dct(
      [&](int column, uint32_t (&pairs)[4]) {
        int line[kSide];
#pragma unroll
        for (int row = 0; row < kSide; ++row) line[row] = rows[row][column];
        dct_of_line<15>(line);
        const auto kept = [&](int row) {
          return quantizers[row * kSide + column].rounded(line[row]);
        };
#pragma unroll
        for (int i = 0; i < 4; ++i) pairs[i] = __byte_perm(kept(2 * i), kept(2 * i + 1), 0x5410);
      },
      samples);
#pragma unroll
  for (int row = 0; row < kSide; ++row)
    *reinterpret_cast<uint2*>(to + row * to_next_row) = {samples[row][0], samples[row][1]};
}

// Luma has the first 16 rows. The next 8 have Cb on the left, and Cr on the right.
using Strip = uint8_t[kJpegUnitSide + kSide][kStripWidth];

// 2 × 2 pixels. Past the image, luma repeats its edge. Chroma repeats the last pixel to the right,
// and its own last row downwards.
template <class Picture>
class Quad {
 public:
  __device__ __forceinline__ void read(const Job& job, const Picture& picture, int top, int left) {
    const int first_row = min(top, (job.height - 1) & -2);
    is_below_ = top > first_row;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      picture.read(min(first_row + i / 2, job.height - 1), min(left + i % 2, job.width - 1),
                   pixels_[i]);
    }
  }

  __device__ __forceinline__ void put(int y, int x, Strip& strip) const {
    int cb = 1 + x % 2, cr = cb;
    uint32_t lumas[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto& pixel = pixels_[i];
      if constexpr (Picture::kChannels == 1) {
        lumas[i] = pixel[0];
      } else {
        lumas[i] = jpeg::grey_of(pixel[0], pixel[1], pixel[2]);
        constexpr int kCentre = (128 << 16) + (1 << 15) - 1;
        cb += (kCentre - 11059 * pixel[0] - 21709 * pixel[1] + 32768 * pixel[2]) >> 16;
        cr += (kCentre + 32768 * pixel[0] - 27439 * pixel[1] - 5329 * pixel[2]) >> 16;
      }
    }
    const uint16_t upper = lumas[0] | lumas[1] << 8, lower = lumas[2] | lumas[3] << 8;
    reinterpret_cast<uint16_t*>(strip[2 * y])[x] = is_below_ ? lower : upper;
    reinterpret_cast<uint16_t*>(strip[2 * y + 1])[x] = lower;
    strip[kJpegUnitSide + y][x] = cb >> 2, strip[kJpegUnitSide + y][kStripWidth / 2 + x] = cr >> 2;
  }

 private:
  typename Picture::Levels pixels_[4];
  bool is_below_;
};

template <class Picture>
constexpr int kStripThreads = Picture::kChannels == 3 ? kLumaThreads * 3 / 2 : kLumaThreads;

template <class Picture>
__global__ void __launch_bounds__(kStripThreads<Picture>)
    samples_kernel(const __grid_constant__ Job job, const __grid_constant__ Planes planes,
                   const __grid_constant__ Parts strips) {
  alignas(8) __shared__ Strip strip;
  __shared__ Quantizer quantizers[2][kSide * kSide];
  const auto part = strips.at(blockIdx.x);
  const Picture picture(job, part.picture);
  if (!job.is_drawn(picture.image)) return;
  const int top = part.row * kJpegUnitSide, left = part.column * kStripWidth;
  const int width = min(planes.width - left, kStripWidth);

  for (int i = threadIdx.x; i < 2 * kSide * kSide; i += blockDim.x) {
    const int table = i / (kSide * kSide), place = i % (kSide * kSide);
    quantizers[table][place] = Quantizer(kQuantizers[table][place], picture.amount());
  }
  // A warp takes a row of quads at a time, with all its loads under way at once.
#pragma unroll 1
  for (int y = threadIdx.x / kWarpSize; y < kSide; y += kStripThreads<Picture> / kWarpSize) {
    constexpr int kInLane = kStripWidth / 2 / kWarpSize;
    Quad<Picture> quads[kInLane];
#pragma unroll
    for (int i = 0; i < kInLane; ++i)
      quads[i].read(job, picture, top + 2 * y, left + 2 * (i * kWarpSize + lane()));
#pragma unroll
    for (int i = 0; i < kInLane; ++i) quads[i].put(y, i * kWarpSize + lane(), strip);
  }
  __syncthreads();

  const int row = threadIdx.x / kWarpSize * kSide, is_chroma = row == kJpegUnitSide;
  const int in_strip = lane() * kSide, column = in_strip % (kStripWidth >> is_chroma);
  if (column >= width >> is_chroma) return;
  const int component = is_chroma + (column < in_strip), pitch = planes.width >> is_chroma;
  const int first_row = is_chroma ? top / 2 : top + row;
  round_trip(&strip[row][in_strip], quantizers[is_chroma],
             planes.of<Picture::kChannels>(part.picture, component) + int64_t{first_row} * pitch +
                 (left >> is_chroma) + column,
             pitch);
}

template <class Picture>
__global__ void __launch_bounds__(kSquareThreads)
    colors_kernel(const __grid_constant__ Job job, const __grid_constant__ Planes planes,
                  const __grid_constant__ Parts squares, const jpeg::Upsampling upsampling) {
  const auto square = squares.at(blockIdx.x);
  const Picture picture(job, square.picture);
  const int column = column_in(square), top = first_row_in(square);
  if (column >= job.width || top >= job.height || !job.is_drawn(picture.image)) return;
  const auto plane = [&](int component) {
    return planes.of<Picture::kChannels>(square.picture, component);
  };
  int lumas[kSquareRun];
#pragma unroll
  for (int i = 0; i < kSquareRun; ++i)
    lumas[i] = __ldg(advance(plane(0) + column, top + i, planes.width));
  // The run's own rows of chroma, and one on either side, blended across.
  uint32_t chromas[kSquareRun / 2 + 2];
  if constexpr (Picture::kChannels == 3) {
#pragma unroll
    for (int i = 0; i < kSquareRun / 2 + 2; ++i) {
      const int row = min(max(top / 2 + i - 1, 0), upsampling.rows.last);
      const auto both = [&](int at) -> uint32_t {
        const auto sample = [&](int component) {
          return __ldg(advance(plane(component) + at, row, planes.width / 2));
        };
        return sample(1) | sample(2) << 16;
      };
      chromas[i] = upsampling.blend(both(upsampling.columns.own(column)),
                                    both(upsampling.columns.neighbour(column)));
    }
  }
#pragma unroll
  for (int i = 0; i < kSquareRun; ++i) {
    if (top + i >= job.height) return;
    if constexpr (Picture::kChannels == 1) {
      picture.write(top + i, column, {lumas[i]});
    } else {
      const uint32_t own = chromas[i / 2 + 1],
                     neighbour = upsampling.rows.is_smooth ? chromas[i / 2 + i % 2 * 2] : own;
      const uint32_t chroma = upsampling.rounded(upsampling.blend(own, neighbour), i, column);
      const int color = jpeg::color_of(lumas[i], chroma & 255, chroma >> 16);
      picture.write(top + i, column, {color & 255, color >> 8 & 255, color >> 16});
    }
  }
}

}  // namespace

cudaError_t run_jpeg(cudaStream_t stream, const Job& job, void* workspace) {
  const Planes planes = {static_cast<uint8_t*>(workspace), int(round_up(job.height, kJpegUnitSide)),
                         int(round_up(job.width, kJpegUnitSide))};
  const Parts strips(planes.height / kJpegUnitSide, ceil_div(planes.width, kStripWidth));
  const Parts squares = squares_of(job);
  jpeg::Header header = {};
  header.height = job.height, header.width = job.width, header.across = header.down = 1;
  return with_pictures(job, [&](auto type, int64_t count) {
    using Own = typename decltype(type)::type;
    JAXOPS_RETURN_IF_FAILED(launch(samples_kernel<Own>, {strips.in(count), kStripThreads<Own>},
                                   stream, job, planes, strips));
    return launch(colors_kernel<Own>, {squares.in(count), kSquareThreads}, stream, job, planes,
                  squares, jpeg::Upsampling(header));
  });
}

}  // namespace jaxops::tone
