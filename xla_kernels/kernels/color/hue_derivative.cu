// The derivative of a hue rotation, forwards and in reverse. hue_derivative.py is its jnp twin and
// explains the method. Both must choose the same linear piece at a kink.
#include "common/arithmetic.cuh"
#include "common/sum.cuh"
#include "kernels/color/staged_tile.cuh"

namespace jaxops::color {
namespace {

template <class T>
struct Turn {
  __device__ explicit Turn(T delta) {
    T sixths = 6 * (delta - floor(delta));
    if (sixths >= 6) sixths = 0;
    sectors = isnan(sixths) ? 0 : static_cast<int>(sixths);
    fraction = sixths - sectors;
  }
  int sectors;
  T fraction;
};

template <class T>
struct Ranked {
  T high, middle, low;
};

// One of the hue circle's six sectors: an order of the channels.
struct Sector {
  __device__ explicit Sector(int index)
      : high((0x022110 >> (4 * index)) & 3),
        low((0x110022 >> (4 * index)) & 3),
        rising(index % 2 == 0) {}

  template <class T>
  __device__ Ranked<T> rank(const T (&rgb)[3]) const {
    const auto pick = [&](int c) { return c == 0 ? rgb[0] : c == 1 ? rgb[1] : rgb[2]; };
    return {pick(high), pick(3 - high - low), pick(low)};
  }

  template <class T>
  __device__ void place(Ranked<T> values, T (&rgb)[3]) const {
#pragma unroll
    for (int c = 0; c < 3; ++c)
      rgb[c] = c == high ? values.high : c == low ? values.low : values.middle;
  }

  int high, low;
  bool rising;  // whether the middle channel grows with the hue
};

// The linear map that the rotation is near one pixel. The highest and lowest values only change
// places, and the middle one becomes a weighted sum.
template <class T>
struct LinearPiece {
  __device__ LinearPiece(const T (&rgb)[3], Turn<T> turn) : from(0), to(0) {
    const auto [r, g, b] = rgb;
    const int index = r >= g ? (g >= b ? 0 : r >= b ? 5 : 4) : (r >= b ? 1 : g >= b ? 2 : 3);
    from = Sector(index);
    const Ranked<T> x = from.rank(rgb);
    const T chroma = x.high - x.low;
    const bool crosses =
        turn.fraction * chroma > (from.rising ? x.high - x.middle : x.middle - x.low);
    const int target = index + turn.sectors + crosses;
    to = Sector(target >= 6 ? target - 6 : target);

    const T direction = to.rising ? 1 : -1;
    const T advance = turn.fraction - crosses;
    weights.middle = from.rising == to.rising ? 1 : -1;
    weights.high = direction * advance + (from.rising != to.rising);
    weights.low = 1 - weights.middle - weights.high;
    delta_weight = 6 * direction * chroma;
  }

  Sector from, to;
  Ranked<T> weights;
  T delta_weight;
};

enum class Mode { kForward, kReverse };

// `vector` is the tangent or the cotangent. Only kForward reads `delta_tangent`, and only kReverse
// writes `partials`: each tile's share of delta's gradient.
template <Mode kMode, class T>
__global__ void __launch_bounds__(kThreadsPerBlock)
    hue_derivative_kernel(const __grid_constant__ Tiling tiling,
                          const __grid_constant__ Images image,
                          const __grid_constant__ Images vector, const __grid_constant__ Images out,
                          Parameter delta, Parameter delta_tangent, T* partials) {
  using Staged = StagedTile<AnyFormat<T>, 3>;
  const int64_t index = warp_in_grid();
  if (index >= tiling.tiles) return;
  const Tile tile = tiling.tile(index);
  const auto staged_image = Staged::input(tiling, tile, image, 0);
  const auto staged_vector = Staged::input(tiling, tile, vector, 1);
  const auto target = Staged::output(tiling, tile, out);
  const Turn<T> turn(read_parameter<T>(delta, tile.image));
  const T turn_tangent = kMode == Mode::kForward ? read_parameter<T>(delta_tangent, tile.image) : 0;
  finish_stage_in();

  T delta_gradient = 0;
#pragma unroll 1
  for (int first = 0; first < tile.pixels; first += Staged::kPixelsPerPass) {
    typename Staged::Pixels pixels, vectors;
    staged_image.read(first, pixels);
    staged_vector.read(first, vectors);
#pragma unroll
    for (int i = 0; i < Staged::kPixelsPerLane; ++i) {
      const LinearPiece<T> piece(pixels[i], turn);
      const Ranked<T>& w = piece.weights;
      if constexpr (kMode == Mode::kForward) {
        Ranked<T> v = piece.from.rank(vectors[i]);
        v.middle = w.high * v.high + w.middle * v.middle + w.low * v.low +
                   piece.delta_weight * turn_tangent;
        piece.to.place(v, vectors[i]);
      } else {
        const Ranked<T> v = piece.to.rank(vectors[i]);
        if (first + Staged::place(i, false) < tile.pixels)
          delta_gradient += piece.delta_weight * v.middle;
        piece.from.place(
            Ranked<T>{v.high + w.high * v.middle, w.middle * v.middle, v.low + w.low * v.middle},
            vectors[i]);
      }
    }
    target.write(first, vectors);
  }
  target.flush();

  if constexpr (kMode == Mode::kReverse) {
    delta_gradient = warp_sum(delta_gradient);
    if (lane() == 0) partials[index] = delta_gradient;
  }
}

using ComputeTypes = TypeList<double, float>;

template <Mode kMode, class T>
cudaError_t launch_derivative(cudaStream_t stream, Layout layout, const Tiling& tiling,
                              DeviceArray image, DeviceArray vector, DeviceArray out,
                              Parameter delta, Parameter delta_tangent, T* partials) {
  return launch(hue_derivative_kernel<kMode, T>, tiling.grid(2), stream, tiling,
                Images(image, layout), Images(vector, layout), Images(out, layout), delta,
                delta_tangent, partials);
}

}  // namespace

cudaError_t hue_jvp(cudaStream_t stream, Layout layout, DeviceArray image, DeviceArray tangent,
                    Parameter delta, Parameter delta_tangent, DeviceArray out) {
  if (image.size == 0) return cudaSuccess;
  return dispatch(ComputeTypes(), image.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    return launch_derivative<Mode::kForward, T>(stream, layout,
                                                Tiling(layout, size_of(image.dtype)), image,
                                                tangent, out, delta, delta_tangent, nullptr);
  });
}

cudaError_t hue_vjp(cudaStream_t stream, Layout layout, DeviceArray image, DeviceArray cotangent,
                    Parameter delta, DeviceArray image_gradient, DeviceArray delta_gradient,
                    DeviceArray workspace) {
  return dispatch(ComputeTypes(), image.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    T* partials = static_cast<T*>(workspace.data);
    int64_t pieces = 0;
    if (image.size > 0) {
      const Tiling tiling(layout, size_of(image.dtype));
      if (workspace.size < tiling.tiles) return cudaErrorInvalidValue;
      pieces = tiling.tiles_per_image.value();
      JAXOPS_RETURN_IF_FAILED((launch_derivative<Mode::kReverse, T>(
          stream, layout, tiling, image, cotangent, image_gradient, delta, {}, partials)));
    }
    return sum_rows(stream, partials, layout.images, pieces, T{1},
                    static_cast<T*>(delta_gradient.data));
  });
}

}  // namespace jaxops::color
