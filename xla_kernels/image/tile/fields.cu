// The tile kernels that displace by a field.
#include "image/field.cuh"
#include "image/tile/tile.cuh"

namespace jaxops::image {
namespace {

// It has the members of MatrixMapping.
template <class T>
struct FieldMapping {
  static constexpr bool kDisplaces = true, lanes_go_down = false;

  static __device__ bool takes(const Warp& warp, int drawn) {
    return drawn == warp.displacement.drawn;
  }

  __device__ void prepare(const Stage& stage, int64_t image, Filter filter) {
    const auto& [values, lattice, drawn] = stage.warp.displacement;
    const int32_t* placement = values_of<int32_t>(stage.warp.placement, image);
    field.values = values_of<T>(values, image);
    for (int axis = 0; axis < 2; ++axis) {
      field.nodes[axis] = lattice.nodes[axis];
      field.origin[axis] = lattice.origin[axis], field.per_pixel[axis] = lattice.per_pixel[axis];
      firsts[axis] = T(0.5) + (placement ? placement[axis] : 0);
      directions[axis] = placement ? placement[2 + axis] : 1;
    }
    shift = filter == Filter::kNearest ? 0 : 0.5;
  }

  // A run's pixels often lie between the same two rows of nodes, which are then read only once.
  template <int kCount>
  __device__ __forceinline__ Coordinates<T, kCount> points(int top, int left, int first) const {
    const T x = along(1, left + threadIdx.x % kWarpSize);
    const auto column = field.cell(1, x);
    const T first_y = along(0, top + threadIdx.x / kWarpSize * kRun + first);
    const auto y_of = [&](int i) { return fma(directions[0], T(i), first_y); };
    auto held = field.cell(0, first_y);
    auto upper = field.in_row(held.first, column), lower = field.in_row(held.next, column);
    Coordinates<T, kCount> points;
    const auto put = [&](int i, T fraction) {
      const auto move = Field<T>::between(upper, lower, fraction);
      points.x[i] = (x - shift) + move.x, points.y[i] = (y_of(i) - shift) + move.y;
    };
    const auto fraction_of = [&](int i) { return field.index_of(0, y_of(i)) - held.first; };
    if (const T last = fraction_of(kCount - 1); held.fraction > 0 && 0 < last && last < 1) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) put(i, fraction_of(i));
      return points;
    }
    put(0, held.fraction);
#pragma unroll
    for (int i = 1; i < kCount; ++i) {
      const auto row = field.cell(0, y_of(i));
      if (row.first != held.first) {
        upper = row.first == held.next ? lower : field.in_row(row.first, column);
      }
      if (row.next != held.next)
        lower = row.next == row.first ? upper : field.in_row(row.next, column);
      put(i, (held = row).fraction);
    }
    return points;
  }

  __device__ __forceinline__ Coordinates<T, 1> point(int row, int column) const {
    return source_of(along(1, column), along(0, row));
  }

  // For a whole warp, whose first lanes each ask for a tile. A few more lanes help each of them.
  __device__ Extent<T> extent_of(const Extent<T>& source, int top, int left, int rows,
                                 int columns) const {
    const auto its = [&](int value) { return __shfl_sync(kWholeWarp, value, lane() % kMostTiles); };
    const int its_rows = its(rows);
    const Lines down(*this, 0, its(top), its_rows), across(*this, 1, its(left), its(columns));
    Extent<T> extent = {source.right, source.bottom, source.left, source.top};
    if (its_rows > 0) {
      const bool is_fine = fmin(field.per_pixel[0], field.per_pixel[1]) > T(0.2);
      is_fine ? add_by_nodes(extent, source, down, across)
              : add_exactly(extent, source, down, across);
    }
    for (int distance = kMostTiles; distance < kWarpSize; distance *= 2) {
      const auto other = [&](T value) { return __shfl_xor_sync(kWholeWarp, value, distance); };
      add(extent,
          {other(extent.left), other(extent.top), other(extent.right), other(extent.bottom)});
    }
    // Rounding may take a pixel just past those extremes, and a nearest tap to the next pixel.
    constexpr T kSlack = 1. / 64;
    const auto ends =
        source.confine(Coordinates<T, 2>{{extent.left - kSlack, extent.right + kSlack},
                                         {extent.top - kSlack, extent.bottom + kSlack}});
    return {ends.x[0], ends.y[0], ends.x[1], ends.y[1]};
  }

  Field<T> field;
  T firsts[2], directions[2], shift;

 private:
  static constexpr int kHelpers = kWarpSize / kMostTiles, kAtOnce = 9;

  // Along one axis: a tile's two ends, and the nodes between them. The source of a point is
  // bilinear between such lines, so it has its extremes where they cross.
  struct Lines {
    __device__ Lines(const FieldMapping& mapping, int axis, int first, int length) {
      const T a = mapping.along(axis, first), b = mapping.along(axis, first + length - 1);
      const Field<T>& field = mapping.field;
      low = fmin(a, b), high = fmax(a, b), spacing = 1 / field.per_pixel[axis];
      const int node = field.cell(axis, low).first;
      start = field.origin[axis] + (node - 1) * spacing;
      count = field.cell(axis, high).first - node + 3;
    }

    __device__ T operator[](int i) const {
      return i == 0 ? low : i == count - 1 ? high : fmin(fmax(start + i * spacing, low), high);
    }

    T low, high, start, spacing;
    int count;
  };

  static __device__ void add(Extent<T>& extent, const Extent<T>& other) {
    extent = {fmin(extent.left, other.left), fmin(extent.top, other.top),
              fmax(extent.right, other.right), fmax(extent.bottom, other.bottom)};
  }

  __device__ void add_exactly(Extent<T>& extent, const Extent<T>& source, const Lines& rows,
                              const Lines& columns) const {
#pragma unroll 1
    for (int column = lane() / kMostTiles; column < columns.count; column += kHelpers) {
#pragma unroll 1
      for (int row = 0; row < rows.count; ++row) {
        const auto near = source.confine(source_of(columns[column], rows[row]));
        add(extent, {near.x[0], near.y[0], near.x[0], near.y[0]});
      }
    }
  }

  // With many nodes in a tile, a looser bound is much quicker: its ends, moved by their extremes.
  __device__ void add_by_nodes(Extent<T>& extent, const Extent<T>& source, const Lines& rows,
                               const Lines& columns) const {
    const int top = field.cell(0, rows.low).first, bottom = field.cell(0, rows.high).next;
    const int left = field.cell(1, columns.low).first, right = field.cell(1, columns.high).next;
    Extent<T> moves = {INFINITY, INFINITY, -INFINITY, -INFINITY};
    T all = 0;
#pragma unroll 1
    for (int row = top; row <= bottom; ++row) {
#pragma unroll 1
      for (int first = left + lane() / kMostTiles; first <= right; first += kAtOnce * kHelpers) {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          const auto [x, y] = field.node(row, min(first + i * kHelpers, right));
          add(moves, {x, y, x, y}), all += fabs(x) + fabs(y);
        }
      }
    }
    if (moves.left > moves.right && all == 0) return;  // This lane has no node.
    const auto ends = source.confine(
        Coordinates<T, 2>{{columns.low - shift + moves.left, columns.high - shift + moves.right},
                          {rows.low - shift + moves.top, rows.high - shift + moves.bottom}});
    // Between nodes that are NaN or huge, a point may lie anywhere.
    add(extent, all < T(1e30) ? Extent<T>{ends.x[0], ends.y[0], ends.x[1], ends.y[1]} : source);
  }

  __device__ T along(int axis, int place) const {
    return fma(directions[axis], T(place), firsts[axis]);
  }

  __device__ __forceinline__ Coordinates<T, 1> source_of(T x, T y) const {
    const auto move = field.at(x, y);
    return {{(x - shift) + move.x}, {(y - shift) + move.y}};
  }
};

}  // namespace

cudaError_t launch_displaced_tile(cudaStream_t stream, const Launch& launch) {
  return launch_tile_with<FieldMapping>(stream, launch);
}

}  // namespace jaxops::image
