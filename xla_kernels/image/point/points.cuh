// The point ops that one image runs in a stage, without those that it did not draw. The common ones
// have *forms* that take few instructions. The others run out of line, so that the forms lie
// together in the instruction cache: a GPU whose loops overflow it spends a third of its time
// waiting.
#pragma once

#include "image/point/ops.cuh"
#include "image/read/window.cuh"

namespace jaxops::image {

// Where a slot's run of values lies. A row past the result's edge stands for its mirror image.
struct Spot {
  int2 first;  // its row and column
  int64_t channel;
  bool runs_across = false;
};

// Were it a bare array, the compiler would keep others of its type in the same local memory.
template <int kChannels>
struct Spilled {
  Pixels<float, kChannels> pixels;
};

template <int kChannels>
__device__ __noinline__ void apply_rarely(const Stage& stage, point::Ready<float> ready,
                                          int64_t image, Spot spot, Spilled<kChannels>& spilled) {
  auto& pixels = spilled.pixels;
  const color::Adjustment& adjustment = stage.points.list[ready.index];
  if (kChannels == 1 && spot.channel > 0) {
    ready =
        point::make_ready<float, kChannels, point::Ops>(adjustment, image, spot.channel, nullptr);
  }
  point::with_op(point::Ops(), ready.kind, [&](auto op) {
#pragma unroll 1
    for (int i = 0; i < kRun; ++i) {
      const int row = spot.first.x + (spot.runs_across ? 0 : i);
      const int2 place = {fold(row, stage.out.height, Edge::kReflect),
                          spot.first.y + (spot.runs_across ? i : 0)};
      float pixel[1][kChannels];
      each_value(pixel, [&](float& x, int, int c) { x = pixels[i][c]; });
      op.template apply<color::AnyFormat<float>>(ready, pixel,
                                                 {adjustment, image, spot.channel, place});
      each_value(pixel,
                 [&](float x, int, int c) { pixels[i][c] = ready.clip ? clamp(x, 0.f, 1.f) : x; });
    }
  });
}

// It lives in shared memory. With three slots they are R, G and B; any others are never mixed.
template <int kSlots>
class Points {
  using Ready = point::Ready<float>;
  static constexpr int kChannels = kSlots == 3 ? 3 : 1;
  static constexpr unsigned kLeftOut = kChannels == 3 ? 0 : color::kNeedsRgb;
  using Clipped = point::OpsWith<color::kIsCommonClipped>;
  using Unclipped = point::OpsWith<color::kIsCommon, kLeftOut>;

 public:
  // The others are the kinds of the ops in `Clipped` and `Unclipped`.
  enum Form { kClippedLine = 255, kLine = 254, kLineOfChannel = 253, kRare = 252 };
  // A clip that costs no instruction would turn a NaN into 0. So a turn that clips has this bit in
  // its form, unless the one before it has clipped, and it looks at the values first.
  static constexpr int kLooksFirst = 256;

  // For a whole warp.
  __device__ void prepare(const Stage& stage, int64_t image) {
    static_assert(kMaxAdjustments <= kWarpSize, "a lane readies each turn");
    const Ready own = ready_at_lane(stage.points, image);
    const bool runs = own.kind != color::kSkip;
    const unsigned running = __ballot_sync(kWholeWarp, runs);
    const auto running_before = [&](int lane) {
      return min(__popc(running & ~__funnelshift_lc(0, kWholeWarp, lane)), kMaxTurns);
    };
    if (runs && running_before(lane()) < kMaxTurns) turns_[running_before(lane())] = own;
    const unsigned with_mean = __ballot_sync(kWholeWarp, own.is(color::kNeedsMean));
    if (lane() == 0) {
      image_ = image;
      before_mean = with_mean ? running_before(__ffs(with_mean) - 1) : -1;
      before = running_before(stage.points.before);
      all = running_before(kWarpSize);
    }
    __syncwarp();
  }

  // For a whole warp, after `prepare`. `apply` then runs the turns before number `split`, or the
  // others. `means` count only if a turn needs them.
  __device__ void choose_forms(const Stage& stage, int split,
                               const float (&means)[kChannels] = {}) {
    Ready own = {};
    if (lane() < all) {
      Ready& ready = turns_[lane()];
      if (lane() == before_mean) {
        memcpy(ready.b, means, sizeof(means));
        point::with_op(point::OpsWith<color::kNeedsMean>(), ready.kind, [&](auto op) {
          op.template prepare<kChannels>(ready, {stage.points.list[ready.index]});
        });
      }
      own = in_its_form(stage, ready);
    }
    const bool clips = own.clip && own.kind != kRare;
    const bool follows_clip = __shfl_up_sync(kWholeWarp, clips, 1) && lane() > 0 && lane() != split;
    if (clips && !follows_clip) own.kind |= kLooksFirst;
    if (lane() <= all) (lane() < split ? formed_[0][lane()] : formed_[1][lane() - split]) = own;
    if (lane() == 0) formed_[0][split] = {}, split_ = split;
    __syncwarp();
  }

  // These have a form for a kind, and a line has its factors and offsets. kSkip ends them.
  __device__ const Ready* after_split() const { return formed_[1]; }

  // `spot_of` takes a slot.
  template <class SpotOf>
  __device__ __forceinline__ void apply(const Stage& stage, bool is_after_split, bool are_finite,
                                        Pixels<float, kSlots>& pixels, SpotOf spot_of) const {
    // From an index, the compiler would work out shared memory's base again for each turn.
    unsigned next = __cvta_generic_to_shared(formed_[is_after_split]);
    const auto at = [&](int ahead) -> auto& {
      return static_cast<const Ready*>(__cvta_shared_to_generic(next))[ahead];
    };
    // It is loaded ahead, so that a branch waits for no load.
    int next_form = at(0).kind & ~(are_finite ? kLooksFirst : 0);
#pragma unroll 1
    while (next_form != color::kSkip) {
      const int form = next_form;
      const Ready turn = at(0);
      next_form = at(1).kind, next += sizeof(Ready);
      const auto adjustment = [&]() -> auto& { return stage.points.list[at(-1).index]; };
      const auto line = [&](float x, int slot) {
        return fmaf(x, turn.a[slot % kChannels], turn.b[slot % kChannels]);
      };
      const auto in_format = [&](auto op, auto format) {
        each_part(pixels, [&](auto& part, int slot) {
          op.template apply<decltype(format)>(
              turn, part, {adjustment(), image_, kChannels == 3 ? 0 : spot_of(slot).channel});
        });
      };
      const auto clipped = [&](auto op) {
        in_format(op, color::ByteFormat());
        each_value(pixels, [](float& x, int, int) { x = __saturatef(x); });
      };
      if (form == kClippedLine) {
        each_value(pixels, [&](float& x, int, int slot) { x = __saturatef(line(x, slot)); });
      } else if (form == kLine) {
        each_value(pixels, [&](float& x, int, int slot) { x = line(x, slot); });
      } else if (form >= kLooksFirst) {
        float sum = 0;
        each_value(pixels, [&](float x, int, int) { sum += x * x; });
        next_form = __all_sync(kWholeWarp, isfinite(sum)) ? form - kLooksFirst : kRare;
        next -= sizeof(Ready);
      } else if (kChannels == 1 && form == kLineOfChannel) {
        each_part(pixels, [&](auto& part, int slot) {
          const auto ready = point::make_ready<float, 1, TypeList<point::Normalize>>(
              adjustment(), image_, spot_of(slot).channel, nullptr);
          point::Normalize::apply<color::AnyFormat<float>>(ready, part, {stage.points.list[0]});
        });
      } else if (!(kChannels == 3 && point::with_op(Clipped(), form, clipped)) &&
                 !point::with_op(Unclipped(), form,
                                 [&](auto op) { in_format(op, color::AnyFormat<float>()); })) {
        if (at(0).clip) next_form |= kLooksFirst;
        if (is_far(stage, at(-1), spot_of)) continue;
        const Ready& ready = turns_[&at(-1) - formed_[is_after_split] + is_after_split * split_];
        each_part(pixels, [&](auto& part, int slot) {
          Spilled<kChannels> spilled;
          memcpy(&spilled, part, sizeof(spilled));
          apply_rarely<kChannels>(stage, ready, image_, spot_of(slot), spilled);
          memcpy(part, &spilled, sizeof(spilled));
        });
      }
    }
  }

  __device__ const Ready& turn(int number) const { return turns_[number]; }

  // Numbers of turns: before the mean, or -1 if none needs it; before the stencil or the global op;
  // and in all.
  int before_mean, before, all;

 private:
  static __device__ Ready ready_at_lane(const Adjustments& points, int64_t image) {
    if (lane() >= points.all) return {color::kSkip};
    const bool is_after = lane() >= points.before;
    const int first = is_after ? points.before : 0, last = is_after ? points.all : points.before;
    const int drawn = values_of<int32_t>(points.orders[is_after], image)[lane() - first];
    if (drawn < 0 || drawn >= last - first) return {color::kSkip};
    Ready ready = point::make_ready<float, kChannels, point::Ops>(points.list[first + drawn], image,
                                                                  0, nullptr);
    ready.index = first + drawn;
    if (ready.is(kLeftOut)) {
      if (!ready.clip) return {color::kSkip};
      ready.become<point::Multiply>(), ready.a[0] = 1;
    }
    return ready;
  }

  static __device__ Ready in_its_form(const Stage& stage, Ready ready) {
    const auto& [first, second] = stage.points.list[ready.index].parameters;
    float all_parameters = 0;
    for (int c = 0; c < kChannels; ++c) all_parameters += ready.a[c] + ready.b[c];
    // With a large factor, the two terms of a contrast's line would cancel, and leave their
    // rounding.
    const bool is_steep = ready.is(color::kNeedsMean) && !(fabsf(ready.a[0]) <= 8);
    const bool by_channel = kChannels < stage.channels && !ready.is(color::kHasTable) &&
                            (first.per_channel || second.per_channel);
    if (by_channel) {
      const bool normalizes = ready.kind == point::kKindOf<point::Normalize> && !ready.clip;
      ready.kind = normalizes ? kLineOfChannel : kRare;
    } else if (is_steep ||
               (!isfinite(all_parameters) && (ready.clip || ready.is(color::kIsLine)))) {
      ready.kind = kRare;
    } else if (ready.is(color::kIsLine)) {
      point::with_op(point::OpsWith<color::kIsLine>(), ready.kind, [&](auto op) {
        for (int c = 0; c < kChannels; ++c) {
          const float2 line = op.line(ready.a[c], ready.b[c]);
          ready.a[c] = line.x, ready.b[c] = line.y;
        }
      });
      ready.kind = ready.clip ? kClippedLine : kLine;
    } else if (!ready.is(ready.clip ? color::kIsCommonClipped : color::kIsCommon)) {
      ready.kind = kRare;
    }
    return ready;
  }

  // Whether the turn leaves all of the warp's pixels as they are.
  template <class SpotOf>
  static __device__ __forceinline__ bool is_far(const Stage& stage, const Ready& turn,
                                                SpotOf spot_of) {
    if (!turn.is(color::kReadsPlace) || turn.clip) return false;
    bool is_near = false;
#pragma unroll
    for (int slot = 0; slot < kSlots; slot += kChannels) {
      Spot spot = spot_of(slot);
      asm volatile("" : "+r"(spot.first.x));  // or all this is done ahead of the loop, in registers
      const int2 last = {spot.first.x + (spot.runs_across ? 0 : kRun - 1),
                         spot.first.y + (spot.runs_across ? kRun - 1 : 0)};
      is_near |= spot.first.x < 0 || last.x >= stage.out.height ||
                 point::meets_box(turn, spot.first, last);
    }
    return !__any_sync(kWholeWarp, is_near);
  }

  // Visits all of RGB at once, and any other slots one by one.
  template <class Visit>
  static __device__ __forceinline__ void each_part(Pixels<float, kSlots>& pixels, Visit visit) {
#pragma unroll
    for (int slot = 0; slot < kSlots; slot += kChannels) {
      Pixels<float, kChannels> part;
      each_value(part, [&](float& x, int i, int c) { x = pixels[i][slot + c]; });
      visit(part, slot);
      each_value(part, [&](float x, int i, int c) { pixels[i][slot + c] = x; });
    }
  }

  Ready turns_[kMaxTurns];
  Ready formed_[2][kMaxTurns + 1];  // those before the split, and the others
  int split_;
  int64_t image_;
};

}  // namespace jaxops::image
