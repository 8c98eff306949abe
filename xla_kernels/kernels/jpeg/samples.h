// From coefficients to colours, for the kernels and the host alike. To give Pillow's very pixels,
// this follows the integer arithmetic of the Independent JPEG Group's libjpeg: its 13-bit form of
// Loeffler, Ligtenberg and Moschytz's inverse DCT, its triangle upsampling and its colour
// constants.
#pragma once

#include "kernels/jpeg/record.h"

namespace jaxops::jpeg {

// Four values, each clamped to a byte, from the lowest.
JAXOPS_ANYWHERE uint32_t as_bytes(int a, int b, int c, int d) {
#ifdef __CUDA_ARCH__
  uint32_t upper, all;
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(upper) : "r"(d), "r"(c));
  asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(all) : "r"(b), "r"(a), "r"(upper));
  return all;
#else
  const auto byte = [](int x) -> uint32_t { return x < 0 ? 0 : x > 255 ? 255 : x; };
  return byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24;
#endif
}

// The DCT's odd half, times 2^13. Its matrix is symmetric, so it serves both directions.
JAXOPS_ANYWHERE void odd_half(uint32_t a, uint32_t b, uint32_t c, uint32_t d, uint32_t (&odd)[4]) {
  const uint32_t first = (a + c) * 9633 - (b + d) * 6436, second = (a + c) * 6437 + (b + d) * 9633;
  odd[0] = second + a * 4926 - d * 7373, odd[1] = first + b * 4177 - c * 20995;
  odd[2] = second - b * 20995 - c * 4176, odd[3] = first - a * 7373 - d * 4927;
}

// Along one axis, times 2^13, plus `bias`. Unsigned numbers wrap where a damaged file's overflow.
JAXOPS_ANYWHERE void inverse_dct_of_line(uint32_t (&x)[8], uint32_t bias) {
  const uint32_t sum = ((x[0] + x[4]) << 13) + bias, difference = ((x[0] - x[4]) << 13) + bias;
  const uint32_t outer = x[2] * 10703 + x[6] * 4433, inner = x[2] * 4433 - x[6] * 10704;
  const uint32_t even[] = {sum + outer, difference + inner, difference - inner, sum - outer};
  uint32_t odd[4];
  odd_half(x[1], x[3], x[5], x[7], odd);
  JAXOPS_UNROLL
  for (int i = 0; i < 4; ++i) x[i] = even[i] + odd[i], x[7 - i] = even[i] - odd[i];
}

// `load(column, pairs)` gives a column's int16, two in a word. `samples` gets each row's eight
// bytes. Returns whether they are regular: libjpeg's code for different processors clamps only
// those alike.
template <class Load>
JAXOPS_ANYWHERE bool inverse_dct(Load load, uint32_t (&samples)[8][2]) {
  const auto half = [](uint32_t pair, int i) -> uint32_t {
    return i % 2 ? int(pair) >> 16 : int16_t(pair);
  };
  uint32_t columns[8][4], line[8];
  JAXOPS_UNROLL
  for (int column = 0; column < 8; ++column) {
    auto& pairs = columns[column];
    load(column, pairs);
    JAXOPS_UNROLL
    for (int row = 0; row < 8; ++row) line[row] = half(pairs[row / 2], row);
    inverse_dct_of_line(line, 1 << 10);
    JAXOPS_UNROLL
    for (int i = 0; i < 4; ++i)
      pairs[i] = (line[2 * i] >> 11 & 0xffff) | (line[2 * i + 1] << 5 & 0xffff0000);
  }
  uint32_t seen = 0;
  JAXOPS_UNROLL
  for (int row = 0; row < 8; ++row) {
    JAXOPS_UNROLL
    for (int column = 0; column < 8; ++column) line[column] = half(columns[column][row / 2], row);
    inverse_dct_of_line(line, (1 << 17) + (128 << 18));
    int levels[8];
    JAXOPS_UNROLL
    for (int i = 0; i < 8; ++i) levels[i] = int(line[i]) >> 18, seen |= levels[i] + 384;
    samples[row][0] = as_bytes(levels[0], levels[1], levels[2], levels[3]);
    samples[row][1] = as_bytes(levels[4], levels[5], levels[6], levels[7]);
  }
  return seen < 1024;
}

// One axis of chroma. A pixel has three parts of its own sample, and one of the nearer neighbour.
struct ChromaAxis {
  JAXOPS_ANYWHERE int own(int pixel) const { return pixel >> halving; }

  JAXOPS_ANYWHERE int neighbour(int pixel) const {
    const int sample = own(pixel) + (is_smooth ? 2 * (pixel & 1) - 1 : 0);
    return sample < 0 ? 0 : sample > last ? last : sample;
  }

  int halving, last;
  bool is_smooth;
};

// Its values have Cb in their lower half, and Cr in the upper.
struct Upsampling {
  Upsampling() = default;

  JAXOPS_ANYWHERE explicit Upsampling(const Header& header) {
    const bool is_narrow = header.across && header.width <= 4;  // Its samples are only repeated.
    rows = {header.down, (header.height - 1) >> header.down, header.down && !is_narrow};
    columns = {header.across, (header.width - 1) >> header.across, header.across && !is_narrow};
  }

  JAXOPS_ANYWHERE static uint32_t blend(uint32_t own, uint32_t neighbour) {
    return 3 * own + neighbour;
  }

  // From a blend of blends. Neighbouring pixels round apart, so that on the whole nothing shifts.
  JAXOPS_ANYWHERE uint32_t rounded(uint32_t sixteenths, int row, int column) const {
    const int bias = rows.is_smooth && columns.is_smooth
                         ? 8 - (column & 1)
                         : 4 + 4 * ((columns.is_smooth ? column : row) & 1);
    return (sixteenths + bias * 0x10001) >> 4 & 0xff00ff;
  }

  ChromaAxis rows, columns;
};

// A colour has red in its lowest byte.
JAXOPS_ANYWHERE uint32_t color_of(int luma, int cb, int cr) {
  const int base = (luma << 16) + (1 << 15);
  return as_bytes((base + 91881 * (cr - 128)) >> 16,
                  (base - 22554 * (cb - 128) - 46802 * (cr - 128)) >> 16,
                  (base + 116130 * (cb - 128)) >> 16, 0);
}

JAXOPS_ANYWHERE uint32_t color_of_grey(uint32_t grey) { return grey * 0x10101; }

// As Pillow converts it.
JAXOPS_ANYWHERE uint32_t grey_of(uint32_t red, uint32_t green, uint32_t blue) {
  return (red * 19595 + green * 38470 + blue * 7471 + (1 << 15)) >> 16;
}

JAXOPS_ANYWHERE uint32_t grey_of(uint32_t color) {
  return grey_of(color & 255, color >> 8 & 255, color >> 16);
}

}  // namespace jaxops::jpeg
