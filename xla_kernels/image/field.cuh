// A field of vectors that is given at the nodes of a lattice, and is bilinear between them.
// lattice.py is its jnp twin.
#pragma once

namespace jaxops::image {

template <class T>
struct Field {
  struct Vector {
    T x, y;
  };

  // The nodes on either side of a place. On a node both are that one, so a neighbour's NaN stays
  // out.
  struct Cell {
    int first, next;
    T fraction;
  };

  // The number of the node at a place, with a fraction.
  __device__ T index_of(int axis, T place) const {
    return (place - origin[axis]) * per_pixel[axis];
  }

  // Past the outermost nodes, the field stays as it is there.
  __device__ __forceinline__ Cell cell(int axis, T place) const {
    const T index = fmin(fmax(index_of(axis, place), T{0}), T(nodes[axis] - 1));
    const int first = index;
    return {first, first + (index > first), index - first};
  }

  __device__ __forceinline__ Vector node(int row, int column) const {
    const T* own = values + int64_t{2} * nodes[1] * row + 2 * column;
    return {__ldg(own), __ldg(own + 1)};
  }

  __device__ __forceinline__ Vector in_row(int row, const Cell& column) const {
    return between(node(row, column.first), node(row, column.next), column.fraction);
  }

  static __device__ __forceinline__ Vector between(Vector a, Vector b, T fraction) {
    return {fma(fraction, b.x - a.x, a.x), fma(fraction, b.y - a.y, a.y)};
  }

  __device__ __forceinline__ Vector at(T x, T y) const {
    const Cell row = cell(0, y), column = cell(1, x);
    return between(in_row(row.first, column), in_row(row.next, column), row.fraction);
  }

  const T* values;
  int nodes[2];
  T origin[2], per_pixel[2];
};

}  // namespace jaxops::image
