// Between sRGB's levels and those of CIE Lab as OpenCV scales them. It is all in integers, so every
// backend finds the same levels. lab.py is its jnp twin, and explains the numbers.
#pragma once

#include <cstdint>

namespace jaxops::tone {

struct alignas(16) LabTables {
  static constexpr int kWhite = 255 << 3, kFineWhite = 1 << 12;

  constexpr LabTables() {
    for (int level = 0; level < 256; ++level)
      linear[level] = kWhite * to_linear(level / 255.) + 0.5;
    double root = 0.2;
    for (int i = 0; i <= kWhite; ++i) {
      const double x = double(i) / kWhite;
      for (int step = 0; step < 4 && x > 0.008856; ++step)
        root = (2 * root + x / (root * root)) / 3;
      roots[i] = (1 << 15) * (x > 0.008856 ? root : 7.787 * x + 16. / 116) + 0.5;
    }
    for (int level = 0, i = 0; level < 256; ++level) {
      const double end = kFineWhite * to_linear((level + 0.5) / 255);
      for (; i < end && i <= kFineWhite; ++i) levels[i] = level;
    }
  }

  static constexpr double to_linear(double value) {
    if (value <= 0.04045) return value / 12.92;
    const double x = (value + 0.055) / 1.055;
    double root = 1;  // the fifth, of the square
    for (int step = 0; step < 12; ++step)
      root = (4 * root + x * x / (root * root * root * root)) / 5;
    return x * x * root;
  }

  uint16_t linear[256] = {}, roots[kWhite + 1] = {};
  uint8_t levels[kFineWhite + 1] = {};
};

__device__ const LabTables kLab = LabTables();

// A copy in shared memory, whose addresses take fewer instructions. For the whole block, which must
// then synchronise.
__device__ inline const LabTables& shared_lab_tables() {
  __shared__ uint4 copy[sizeof(LabTables) / sizeof(uint4)];
  for (int i = threadIdx.x; i < sizeof(LabTables) / sizeof(uint4); i += blockDim.x)
    copy[i] = reinterpret_cast<const uint4*>(&kLab)[i];
  return reinterpret_cast<const LabTables&>(copy);
}

__device__ inline int rounded_shift(int value, int bits) {
  return (value + (1 << (bits - 1))) >> bits;
}

// a and b are centred on 0.
__device__ __forceinline__ void rgb_to_lab(const LabTables& lab, int (&pixel)[3]) {
  const int r = lab.linear[pixel[0]], g = lab.linear[pixel[1]], b = lab.linear[pixel[2]];
  const auto root = [&](int red, int green, int blue) -> int {
    return lab.roots[rounded_shift(red * r + green * g + blue * b, 12)];
  };
  const int x = root(1777, 1541, 778), y = root(871, 2929, 296), z = root(73, 448, 3575);
  pixel[0] = rounded_shift(296 * y - 1336934, 15);
  pixel[1] = rounded_shift(500 * (x - y), 15), pixel[2] = rounded_shift(200 * (y - z), 15);
}

__device__ __forceinline__ void lab_to_rgb(const LabTables& lab, int (&pixel)[3]) {
  const auto cube = [](int t) {
    return rounded_shift(t > 3390 ? rounded_shift(t * t, 14) * t : 2104 * (t - 2260), 14);
  };
  const int middle = rounded_shift(56718 * pixel[0] + 2314099, 10);
  const int x = cube(middle + rounded_shift(33554 * pixel[1], 10)), y = cube(middle),
            z = cube(middle - rounded_shift(83886 * pixel[2], 10));
  const auto level = [&](int of_x, int of_y, int of_z) -> int {
    const int linear = rounded_shift(of_x * x + of_y * y + of_z * z, 14);
    return lab.levels[__vimin_s32_relu(linear, lab.kFineWhite)];
  };
  pixel[0] = level(12615, -6296, -2223), pixel[1] = level(-3773, 7684, 185);
  pixel[2] = level(217, -836, 4715);
}

}  // namespace jaxops::tone
