// The scalar ops that cost a few instructions. Their jnp twins are in jaxops/_src/scalar.
#include "kernels/scalar/family.cuh"

namespace jaxops::scalar_ops {
namespace {

template <class T>
__device__ T rotated_left(T x, T count, int bits) {
  const auto value = wrapping(x) & (~wrapping(T{0}) >> (8 * sizeof(T) - bits));
  return value << (count & (bits - 1)) | value >> (-wrapping(count) & (bits - 1));
}

SCALAR_OP(add, kAny) { return wrapping(x) + wrapping(s); }
SCALAR_OP(subtract, kAny) { return wrapping(x) - wrapping(s); }
SCALAR_OP(multiply, kAny) { return wrapping(x) * wrapping(s); }
SCALAR_OP(reverse_subtract, kAny) { return wrapping(s) - wrapping(x); }
SCALAR_OP(divide, kFloats) { return x / s; }
SCALAR_OP(reverse_divide, kFloats) { return s / x; }
SCALAR_OP(divide_no_nan, kFloats) { return s == 0 ? 0 : x / s; }
SCALAR_OP(squared_difference, kAny) {
  return (wrapping(x) - wrapping(s)) * (wrapping(x) - wrapping(s));
}
SCALAR_OP(smooth_labels, kFloats) { return x * (1 - s) + s / 2; }

SCALAR_OP(maximum, kAny) { return maximum(x, s); }
SCALAR_OP(minimum, kAny) { return minimum(x, s); }
SCALAR_OP(abs_maximum, kAny) { return magnitude(x) > magnitude(s) ? x : s; }
SCALAR_OP(abs_minimum, kAny) { return magnitude(x) < magnitude(s) ? x : s; }
SCALAR_OP(fill, kAny) { return s; }
SCALAR_OP(replace_nan, kAny) { return x != x ? s : x; }
SCALAR_OP(clip, kAny) { return clamp<T>(x, std::is_signed_v<T> ? -wrapping(s) : 0, s); }
SCALAR_OP(relu6, kAny) { return clamp<T>(x, s, 6); }
SCALAR_OP(step, kAny) { return x > s; }
SCALAR_OP(leaky_relu, kAny) { return is_negative(x) ? T(wrapping(s) * wrapping(x)) : x; }
SCALAR_OP(leaky_relu_derivative, kAny) { return is_negative(x) ? s : 1; }

SCALAR_OP(logical_and, kAny) { return x != 0 && s != 0; }
SCALAR_OP(logical_or, kAny) { return x != 0 || s != 0; }
SCALAR_OP(logical_xor, kAny) { return (x != 0) != (s != 0); }
SCALAR_OP(logical_nand, kAny) { return x == 0 || s == 0; }
SCALAR_OP(bitwise_and, kIntegers) { return x & s; }
SCALAR_OP(bitwise_or, kIntegers) { return x | s; }
SCALAR_OP(bitwise_xor, kIntegers) { return x ^ s; }
SCALAR_OP(left_shift, kIntegers) { return wrapping(s) < 8 * sizeof(T) ? wrapping(x) << s : 0; }
SCALAR_OP(right_shift, kIntegers) {
  return wrapping(s) < 8 * sizeof(T) ? x >> s : -T(is_negative(x));
}
SCALAR_OP(rotate_left, kIntegers) { return rotated_left(x, s, context.bits); }
SCALAR_OP(rotate_right, kIntegers) { return rotated_left<T>(x, -wrapping(s), context.bits); }

}  // namespace

std::optional<cudaError_t> run_arithmetic(cudaStream_t stream, const Call& call) {
  return traverse<SCALAR_FAMILY(NoOperands, 2)>(stream, call);
}

}  // namespace jaxops::scalar_ops
