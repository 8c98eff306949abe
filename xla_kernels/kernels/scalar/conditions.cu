// The comparisons, and the other conditions of `matches`. scalar/conditions.py holds their jnp
// twins.
#include "kernels/scalar/family.cuh"

namespace jaxops::scalar_ops {
namespace {

template <class T>
__device__ bool is_close(T x, T s, Context<T> context) {
  const auto distance = x > s ? wrapping(x) - wrapping(s) : wrapping(s) - wrapping(x);
  return static_cast<typename Context<T>::Real>(distance) <= context.eps;
}

template <class T>
__device__ bool is_finite(T x) {
  if constexpr (kIsFloat<T>) return isfinite(x);
  return true;
}

SCALAR_OP(equal, kAny) { return x == s; }
SCALAR_OP(not_equal, kAny) { return x != s; }
SCALAR_OP(less, kAny) { return x < s; }
SCALAR_OP(less_equal, kAny) { return x <= s; }
SCALAR_OP(greater, kAny) { return x > s; }
SCALAR_OP(greater_equal, kAny) { return x >= s; }
SCALAR_OP(close, kAny | kWithEps) { return is_close(x, s, context); }
SCALAR_OP(not_close, kAny | kWithEps) { return !is_close(x, s, context); }
SCALAR_OP(abs_less, kAny) { return !is_negative(s) && magnitude(x) < wrapping(s); }
SCALAR_OP(abs_less_equal, kAny) { return !is_negative(s) && magnitude(x) <= wrapping(s); }
SCALAR_OP(abs_greater, kAny) {
  return (!kIsFloat<T> && is_negative(s)) || magnitude(x) > wrapping(s);
}
SCALAR_OP(abs_greater_equal, kAny) {
  return (!kIsFloat<T> && is_negative(s)) || magnitude(x) >= wrapping(s);
}
SCALAR_OP(nan, kAny) { return x != x; }
SCALAR_OP(infinite, kAny) { return x == x && !is_finite(x); }
SCALAR_OP(finite, kAny) { return is_finite(x); }
SCALAR_OP(not_finite, kAny) { return !is_finite(x); }

}  // namespace

std::optional<cudaError_t> run_condition(cudaStream_t stream, const Call& call) {
  return traverse<SCALAR_FAMILY(ConditionOperands, 4)>(stream, call);
}

}  // namespace jaxops::scalar_ops
