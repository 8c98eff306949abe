// A blur of any radius, in two launches: down into the workspace, and across into the result.
#include "common/divisor.cuh"
#include "kernels/augment/gaussian.cuh"
#include "kernels/augment/window.cuh"

namespace jaxops::augment {
namespace {

constexpr int kThreads = 128;

// Memory as [images, outer, size, inner], to be blurred along `size`. A thread makes one run.
struct Lines {
  Lines(const Pass& pass, int size, int64_t stride, int radius)
      : size(size),
        radius(radius),
        inner(stride),
        runs(ceil_div(size, kRun)),
        outer(pass.in.image_stride / size / stride),
        threads(pass.images * outer.value() * runs.value() * stride) {}

  int size, radius;
  Divisor<int64_t> inner, runs, outer;
  int64_t threads;
};

template <class T, class From, class To>
__global__ void __launch_bounds__(kThreads)
    blur_lines_kernel(const __grid_constant__ Lines lines, const __grid_constant__ Blur blur,
                      const From* __restrict__ source, To* __restrict__ target) {
  if (thread_in_grid() >= lines.threads) return;
  const auto [rest, inner] = lines.inner.divide(thread_in_grid());
  const auto [outer, run_in_line] = lines.runs.divide(rest);
  const int64_t stride = lines.inner.value(), start = outer * lines.size * stride + inner;
  const int first = run_in_line * kRun;
  const Gaussian<T> gaussian(blur, lines.outer.quotient(outer));
  const int reach = gaussian.reach(lines.radius), runs = runs_for(reach), margin = margin_of(runs);

  T results[kRun], total = 0;
  const auto load_values = [&](int run, T(&values)[kRun]) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const int at = fold(first - margin + run * kRun + i, lines.size, blur.edge);
      values[i] = at == kOutside ? 0 : color::to_unit<T>(source[start + at * stride]);
    }
  };
  const auto load_weights = [&](int run, T(&weights)[kRun]) {
#pragma unroll
    for (int i = 0; i < kRun; ++i)
      total += weights[i] = gaussian.weight(run * kRun + i - margin, reach);
  };
  convolve(runs, load_values, load_weights, results);
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (first + i >= lines.size) break;
    color::from_unit<color::AnyFormat<T>>(results[i] / total, target[start + (first + i) * stride]);
  }
}

template <class T, class From, class To>
cudaError_t blur_lines(cudaStream_t stream, const Lines& lines, const Blur& blur,
                       const void* source, void* target) {
  return launch(blur_lines_kernel<T, From, To>, {ceil_div(lines.threads, kThreads), kThreads},
                stream, lines, blur, static_cast<const From*>(source), static_cast<To*>(target));
}

}  // namespace

cudaError_t run_wide_blur(cudaStream_t stream, const Pass& pass, void* workspace) {
  const Images& in = pass.in;
  if (pass.images == 0 || in.image_stride == 0) return cudaSuccess;
  const Lines down(pass, in.height, in.row_stride, pass.blur.vertical_radius);
  const Lines across(pass, in.width, in.column_stride, pass.blur.horizontal_radius);
  return dispatch(StoredTypes<double>(), in.dtype, [&](auto type) {
    using Stored = typename decltype(type)::type;
    using T = std::conditional_t<std::is_same_v<Stored, double>, double, float>;
    JAXOPS_RETURN_IF_FAILED(
        (blur_lines<T, Stored, T>(stream, down, pass.blur, in.data, workspace)));
    return blur_lines<T, T, Stored>(stream, across, pass.blur, workspace, pass.out.data);
  });
}

}  // namespace jaxops::augment
