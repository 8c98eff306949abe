// The stages of images with any other number of channels than three, and their blur.
#include "common/staging.cuh"
#include "kernels/augment/direct.cuh"

namespace jaxops::augment {
namespace {

constexpr int kSpareValues = 4;  // With them, the same place in eight rows takes all the banks.

// A block walks down a strip with its margins, and keeps the last few patches of rows in a ring. A
// lane blurs its own slots of them downwards, and the result takes the oldest patch's place. There
// each slot takes a run of one channel along one row to blur across, and puts that back too.
template <class Layout>
__global__ void __launch_bounds__(kMostBlurWarps* kWarpSize, 2)
    flat_blur_kernel(const __grid_constant__ Stage stage, const __grid_constant__ Pieces pieces,
                     const typename Layout::T* means) {
  using T = typename Layout::T;
  constexpr int kSlots = Layout::kSlots;
  using Slots = Packed<T, kSlots>;
  __shared__ Colors<T, kSlots> colors;
  __shared__ BlurWeights<T> weights;
  let_next_kernel_start();
  const Piece piece(stage, pieces, blockIdx.x);
  const int margin = blur_reach<T>(stage.blur, piece.image), runs = runs_for(margin);
  if (runs == 0 || !is_on_route(stage, piece.image)) return;
  const int warp = warp_in_block(), warps = blockDim.x / kWarpSize;
  Source<Layout>* sources = reinterpret_cast<Source<Layout>*>(dynamic_shared());
  sources[warp].prepare(stage, piece.image);
  if (warp == 0) colors.prepare(stage, piece.image, piece.own_means(stage, means));
  if (warp == warps - 1) weights.prepare(stage.blur, piece.image, margin);
  __syncthreads();

  const int own = threadIdx.x * kSlots, pitch = blockDim.x * kSlots + kSpareValues;
  const auto ring = [&](int at) {
    return reinterpret_cast<T*>(sources + warps) + at * kRun * pitch;
  };
  const auto put = [&](T* patch, const Pixels<T, kSlots>& pixels) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      Slots slots;
      memcpy(&slots, pixels[i], sizeof(slots));
      reinterpret_cast<Slots&>(patch[i * pitch + own]) = slots;
    }
  };
  const auto take = [&](const T* patch, Pixels<T, kSlots>& pixels) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const Slots slots = reinterpret_cast<const Slots&>(patch[i * pitch + own]);
      memcpy(pixels[i], &slots, sizeof(slots));
    }
  };

  const int right = min(int(piece.left) + pieces.strip_width, stage.out.width);
  Places<Layout> places = places_from<Layout>(own, piece.left, pieces, piece);
  FlatOutlet<Layout> outlet(stage, piece.image, piece.top, places, right);
  const int group = pieces.group.value();
  int run_starts[kSlots];  // in a patch, or -1 for a run that no result needs
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    // Places that no result needs repeat the last one that does, which costs no more loads.
    const int column = min(places.columns[slot] - margin, right - 1 + margin);
    places.columns[slot] = fold(column, stage.out.width, stage.blur.edge);
    places.channels[slot] = min(places.channels[slot], stage.channels - 1);
    const int number = (warp * kSlots + slot) * (kWarpSize / kRun) + lane() / kRun;
    const auto [run, channel] = pieces.group.divide(number);
    const int start = lane() % kRun * pitch + int(run) * kRun * group + int(channel);
    run_starts[slot] = run * kRun < pieces.strip_width ? start : -1;
  }
  Resampler<Layout> resampler(stage, sources[warp], places);
  const auto row_at = [&](int done) {
    return fold(piece.top - margin + done, stage.out.height, stage.blur.edge);
  };
  const auto channel_of = [&](int slot) { return places.channel(slot); };

  int oldest = 0;
#pragma unroll 1
  for (int top = piece.top - runs * kRun; top < piece.bottom; top += kPatchRows) {
    Pixels<T, kSlots> pixels;
    __syncwarp();
    resampler.read(top - piece.top + runs * kRun, row_at, pixels,
                   ring(oldest) + warp * kWarpSize * kSlots);
    colors.template run<Layout::kBytes, kHasNoise<Layout>>(
        stage, 0, colors.before, pixels, channel_of, [&](int i, int slot) {
          return int2{row_at(top - piece.top + runs * kRun + i), places.column(slot)};
        });
    put(ring(oldest), pixels);
    oldest = oldest == runs ? 0 : oldest + 1;
    if (top < piece.top) continue;

    const auto load_down = [&](int run, Pixels<T, kSlots>& loaded) {
      take(ring(oldest + run > runs ? oldest + run - runs - 1 : oldest + run), loaded);
    };
    convolve(margin, load_down, weights.loader(0), pixels);
    T* patch = ring(oldest);
    put(patch, pixels);
    __syncthreads();
    const auto load_across = [&](int run, Pixels<T, kSlots>& loaded) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        const T* start = patch + max(run_starts[slot], 0) + run * kRun * group;
        T values[kRun];
        if (group == 1) {
          load_run(start, values);
        } else {
#pragma unroll
          for (int i = 0; i < kRun; ++i) values[i] = start[i * group];
        }
#pragma unroll
        for (int i = 0; i < kRun; ++i) loaded[i][slot] = values[i];
      }
    };
    convolve(margin, load_across, weights.loader(1), pixels);
    __syncthreads();
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (run_starts[slot] < 0) continue;
      T* start = patch + run_starts[slot];
      if (group == 1) {
#pragma unroll
        for (int i = 0; i < kRun; i += 4) {
          reinterpret_cast<Packed<T, 4>&>(start[i]) = {pixels[i][slot], pixels[i + 1][slot],
                                                       pixels[i + 2][slot], pixels[i + 3][slot]};
        }
      } else {
#pragma unroll
        for (int i = 0; i < kRun; ++i) start[i * group] = pixels[i][slot];
      }
    }
    __syncthreads();
    take(patch, pixels);
    colors.template run<Layout::kBytes, kHasNoise<Layout>>(
        stage, colors.before, colors.all, pixels, channel_of, [&](int i, int slot) {
          return int2{top + i, int(piece.left + pieces.group.quotient(own + slot))};
        });
    outlet.write(pixels, piece.bottom - top);
  }
}

template <class Layout>
cudaError_t launch_blur(cudaStream_t stream, const Stage& stage, const typename Layout::T* means) {
  constexpr int kValuesPerWarp = kWarpSize * Layout::kSlots;
  int most_bytes;
  JAXOPS_RETURN_IF_FAILED(allow_shared_memory(flat_blur_kernel<Layout>, most_bytes));
  const int runs = runs_for(std::max(stage.blur.vertical_radius, stage.blur.horizontal_radius));
  const int bytes_per_value = (runs + 1) * kRun * sizeof(typename Layout::T);
  const int bytes_per_warp = sizeof(Source<Layout>) + kValuesPerWarp * bytes_per_value;
  const int spare_bytes = kSpareValues * bytes_per_value;
  const int most_values =
      kValuesPerWarp * std::min((most_bytes - spare_bytes) / bytes_per_warp, kMostBlurWarps);
  // Channels go in groups, small enough that the margins take at most a third of a row.
  const int margins = runs * kRun;
  const int group = even_part(stage.out.column_stride, std::max(most_values / (3 * margins), 1));
  const int most_runs = (most_values / group - margins) / kRun;
  const int strip_width = even_part(ceil_div(stage.out.width, kRun), most_runs) * kRun;
  const int warps = ceil_div((strip_width + margins) * group, kValuesPerWarp);
  Pieces pieces(stage, group, stage.out.width, strip_width);
  pieces.cut_bands(stage, kMostBlurPatches, kEnoughBlurBlocks);
  return launch(flat_blur_kernel<Layout>,
                {pieces.count, warps * kWarpSize, warps * bytes_per_warp + spare_bytes}, stream,
                stage, pieces, means);
}

// A blur needs more registers for each slot.
template <class Layout, class BlurLayout = Layout>
cudaError_t run_in(cudaStream_t stream, const Stage& stage, DeviceArray workspace) {
  return run_up_to_detour<Layout>(stream, stage, workspace, launch_blur<BlurLayout>);
}

}  // namespace

cudaError_t run_flat(cudaStream_t stream, const Stage& stage, DeviceArray workspace) {
  const Images &in = stage.in, &out = stage.out;
  if (in.dtype == DType::kFloat64) return run_in<Flat<double, 1>>(stream, stage, workspace);
  // With four slots, short rows would leave most lanes idle, and very long ones overflow offsets.
  constexpr int64_t kShortRow = 2 * kWarpSize, kLongRow = 1 << 28;
  if (out.row_stride <= kShortRow ||
      std::max({in.row_stride, out.row_stride, stage.detour.canvas.row_stride}) >= kLongRow) {
    return run_in<Flat<float, 1>>(stream, stage, workspace);
  }
  if (in.dtype != DType::kUint8 || has_any(stage.colors, color::is_noise))
    return run_in<Flat<float, 4>, Flat<float, 2>>(stream, stage, workspace);
  if (in.column_stride == 4)
    return run_in<FourBytes, Flat<float, 2, true>>(stream, stage, workspace);
  return run_in<Flat<float, 4, true>, Flat<float, 2, true>>(stream, stage, workspace);
}

}  // namespace jaxops::augment
