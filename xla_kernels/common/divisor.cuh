// Division by a number known at launch, as a multiplication and a shift.
#pragma once

#include <cstdint>
#include <type_traits>

namespace jaxops {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

// Granlund and Montgomery's round-up method. Exact for every dividend that is not negative: the
// spare sign bit keeps the sum in `quotient` from overflowing.
template <class Int>
class Divisor {
  using Unsigned = std::make_unsigned_t<Int>;

 public:
  Divisor() = default;

  explicit Divisor(Int divisor) : value_(divisor) {
    while ((Unsigned{1} << shift_) < Unsigned(divisor)) ++shift_;
    const unsigned __int128 excess = (Unsigned{1} << shift_) - Unsigned(divisor);
    multiplier_ = Unsigned((excess << (8 * sizeof(Int))) / Unsigned(divisor) + 1);
  }

  __host__ __device__ Int value() const { return value_; }

  __device__ Int quotient(Int dividend) const {
    const Unsigned n = dividend;
    if constexpr (sizeof(Int) == 8) {
      return (__umul64hi(n, multiplier_) + n) >> shift_;
    } else {
      return (__umulhi(n, multiplier_) + n) >> shift_;
    }
  }

  struct Result {
    Int quotient, remainder;
  };

  __device__ Result divide(Int dividend) const {
    const Int whole = quotient(dividend);
    return {whole, dividend - whole * value_};
  }

 private:
  Int value_ = 1;
  Unsigned multiplier_ = 1;
  int shift_ = 0;
};

}  // namespace jaxops
