// Moves wide pixels straight through registers, in the order of the padded space.
#include "common/dispatch.cuh"
#include "common/divisor.cuh"
#include "common/launch.cuh"
#include "kernels/space_to_batch/space_to_batch.h"

namespace jaxops::space_batch {
namespace {

constexpr int kThreads = 128;
constexpr int kAtOnce = 2;

// Strides are in units. The pixel and the images are axes here too, with a block of 1.
template <class Int>
struct Walk {
  explicit Walk(const Move& move) {
    Int space_stride = 1, batch_stride = 1;
    const auto add = [&](const Axis& axis) {
      axes[rank++] = {Divisor<Int>(axis.blocks * axis.block),
                      Divisor<Int>(axis.block),
                      Int(axis.before),
                      Int(axis.size),
                      space_stride,
                      batch_stride};
      space_stride *= axis.size;
      batch_stride *= axis.blocks;
    };
    const int64_t units = move.pixel_bytes / move.unit_bytes();
    add({units, 0, 1, units});
    for (int a = move.rank - 1; a >= 0; --a) add(move.axes[a]);
    add({move.images, 0, 1, move.images});
    for (int a = 0; a < rank; ++a) {
      axes[a].offset_stride = batch_stride;
      batch_stride *= axes[a].block.value();
    }
    space_example = space_stride;
    batch_example = batch_stride;
    size = move.examples * batch_example;
  }

  struct {
    Divisor<Int> padded, block;
    Int before, size, space_stride, batch_stride, offset_stride;
  } axes[kMaxSpatialAxes + 2];  // the fastest first
  int rank = 0;
  Int space_example, batch_example, size;
};

template <class Unit, class Int>
__global__ void __launch_bounds__(kThreads)
    direct_kernel(const __grid_constant__ Walk<Int> walk, Unit* space, Unit* batch, bool to_batch) {
  using Unsigned = std::make_unsigned_t<Int>;
  const Int first = Int(blockIdx.x) * kAtOnce * kThreads + threadIdx.x;
  Int rest[kAtOnce];
  Unsigned in_space[kAtOnce] = {}, in_batch[kAtOnce] = {};
  bool is_real[kAtOnce];
#pragma unroll
  for (int i = 0; i < kAtOnce; ++i) {
    rest[i] = first + i * kThreads;
    is_real[i] = rest[i] < walk.size;
  }
#pragma unroll 1
  for (int a = 0; a < walk.rank; ++a) {
    const auto& axis = walk.axes[a];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const auto [slower, padded] = axis.padded.divide(rest[i]);
      const auto [block, offset] = axis.block.divide(padded);
      const Unsigned position = padded - axis.before;
      is_real[i] &= position < Unsigned(axis.size);
      in_space[i] += position * axis.space_stride;
      in_batch[i] += block * axis.batch_stride + offset * axis.offset_stride;
      rest[i] = slower;
    }
  }

  Unit values[kAtOnce] = {};
#pragma unroll
  for (int i = 0; i < kAtOnce; ++i) {
    in_space[i] += rest[i] * walk.space_example;
    in_batch[i] += rest[i] * walk.batch_example;
    if (is_real[i]) values[i] = to_batch ? space[in_space[i]] : batch[in_batch[i]];
  }
#pragma unroll
  for (int i = 0; i < kAtOnce; ++i) {
    if (to_batch && first + i * kThreads < walk.size) batch[in_batch[i]] = values[i];
    if (!to_batch && is_real[i]) space[in_space[i]] = values[i];
  }
}

}  // namespace

cudaError_t move_directly(cudaStream_t stream, const Move& move) {
  return dispatch_width(move.unit_bytes(), [&](auto type) {
    using Unit = typename decltype(type)::type;
    const auto run = [&](auto walk, auto kernel) {
      return launch(kernel, {ceil_div(walk.size, kAtOnce * kThreads), kThreads}, stream, walk,
                    reinterpret_cast<Unit*>(move.space), reinterpret_cast<Unit*>(move.batch),
                    move.to_batch);
    };
    const Walk<int64_t> walk(move);
    return walk.size < (1 << 30) ? run(Walk<int>(move), direct_kernel<Unit, int>)
                                 : run(walk, direct_kernel<Unit, int64_t>);
  });
}

}  // namespace jaxops::space_batch
