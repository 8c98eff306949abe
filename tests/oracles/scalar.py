"""The scalar ops in float64 NumPy and SciPy, and on Python's unbounded integers."""

import math
import operator
from fractions import Fraction

import numpy as np
from scipy import special


def _exactly(function, otherwise):
    """`function` on exact fractions where x / s is finite, and `otherwise` elsewhere."""

    def one(x, s):
        if not (math.isfinite(x) and math.isfinite(s) and s != 0 and math.isfinite(x / s)):
            return otherwise(np.float64(x), np.float64(s))
        return math.copysign(function(Fraction(x), Fraction(s)), x / s)

    return np.vectorize(one, otypes=[float])


def _remainder(x, s):
    return math.nan if math.isinf(x) or s == 0 else math.remainder(x, s)


COMPARISONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}

TESTS = {
    **COMPARISONS,
    "logical_and": lambda x, s: (x != 0) & (s != 0),
    "logical_or": lambda x, s: (x != 0) | (s != 0),
    "logical_xor": lambda x, s: (x != 0) != (s != 0),
    "logical_nand": lambda x, s: ~((x != 0) & (s != 0)),
}


def conditions(eps):
    return {
        **COMPARISONS,
        **{
            f"abs_{name}": lambda x, s, compare=compare: compare(abs(x), s)
            for name, compare in list(COMPARISONS.items())[2:]
        },
        "close": lambda x, s: abs(x - s) <= eps,
        "not_close": lambda x, s: ~(abs(x - s) <= eps),
        "nan": lambda x, s: x != x,
        "infinite": lambda x, s: abs(x) == math.inf,
        "finite": lambda x, s: abs(x) < math.inf,
        "not_finite": lambda x, s: ~(abs(x) < math.inf),
    }


# These work on arrays of floats, and on arrays of Python integers.
_ALIKE = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "reverse_subtract": lambda x, s: s - x,
    "squared_difference": lambda x, s: (x - s) ** 2,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "abs_maximum": lambda x, s: np.where(abs(x) > abs(s), x, s),
    "abs_minimum": lambda x, s: np.where(abs(x) < abs(s), x, s),
    "fill": lambda x, s: np.broadcast_to(s, x.shape),
    "replace_nan": lambda x, s: np.where(x != x, s, x),
    "relu6": lambda x, s: np.minimum(np.maximum(x, s), 6),
    "step": lambda x, s: (x > s) * 1,
    "leaky_relu": lambda x, s: np.where(x < 0, s * x, x),
    "leaky_relu_derivative": lambda x, s: np.where(x < 0, s, 1),
}

ON_FLOATS = {
    **_ALIKE,
    "divide": np.divide,
    "reverse_divide": lambda x, s: s / x,
    "divide_no_nan": lambda x, s: np.where(s == 0, 0, x / s),
    "floor_divide": np.floor_divide,
    "truncate_divide": _exactly(lambda x, s: math.trunc(x / s), np.divide),
    "mod": np.mod,
    "fmod": np.fmod,
    "reverse_fmod": lambda x, s: np.fmod(s, x),
    "ieee_remainder": np.vectorize(_remainder, otypes=[float]),
    "power": np.vectorize(lambda x, s: np.float64(x) ** np.float64(s), otypes=[float]),
    "reverse_power": lambda x, s: ON_FLOATS["power"](s, x),
    "power_derivative": lambda x, s: np.where(
        (x == 0) & (s == 0), s, s * ON_FLOATS["power"](x, s - 1)
    ),
    "reverse_arctan2": lambda x, s: np.arctan2(s, x),
    "log_base": lambda x, s: np.log(x) / np.log(s),
    "clip": lambda x, s: np.minimum(np.maximum(x, -s), s),
    "elu": lambda x, s: np.where(x < 0, s * np.expm1(x), x),
    "elu_derivative": lambda x, s: np.where(x < 0, s * np.exp(x), 1),
    "smooth_labels": lambda x, s: x * (1 - s) + s / 2,
    "igamma": special.gammainc,
    "igammac": special.gammaincc,
}


def on_integers(dtype):
    """The ops that keep integers, on arrays of Python integers. Results are yet to be wrapped."""
    bits, signed = np.iinfo(dtype).bits, np.iinfo(dtype).min < 0

    def truncated(x, s):
        return math.trunc(Fraction(x, s)) if s else -1

    def power(x, s):
        return pow(x, s, 2**bits) if s >= 0 else x ** (s % 2) * (abs(x) == 1)

    def rotated(x, s):
        digits = format(x % 2**bits, f"0{bits}b")
        return int(digits[s % bits :] + digits[: s % bits], 2)

    one_by_one = {
        "floor_divide": lambda x, s: x // s if s else -1 - (signed and x != 0),
        "truncate_divide": truncated,
        "mod": lambda x, s: x % s if s else 0,
        "fmod": lambda x, s: x - s * truncated(x, s) if s else 0,
        "reverse_fmod": lambda x, s: s - x * truncated(s, x) if x else 0,
        "power": power,
        "reverse_power": lambda x, s: power(s, x),
        "power_derivative": lambda x, s: s * power(x, s - 1),
        "clip": lambda x, s: min(max(x, -s if signed else 0), s),
        "bitwise_and": operator.and_,
        "bitwise_or": operator.or_,
        "bitwise_xor": operator.xor,
        "left_shift": lambda x, s: x << (s if 0 <= s < bits else bits),
        "right_shift": lambda x, s: x >> (s if 0 <= s < bits else bits),
        "rotate_left": rotated,
        "rotate_right": lambda x, s: rotated(x, -s),
    }
    return _ALIKE | {name: np.frompyfunc(op, 2, 1) for name, op in one_by_one.items()}


def wrapped(integers, dtype):
    return np.asarray(np.asarray(integers, object) % 2**64, np.uint64).astype(dtype)


def expected(name, x, s):
    """`name` on broadcastable arrays of one dtype: float64 if it gives floats, else exact."""
    with np.errstate(all="ignore"):
        is_integer = x.dtype.kind in "iu"
        if is_integer and name in (ops := on_integers(x.dtype)):
            return wrapped(ops[name](x.astype(object), s.astype(object)), x.dtype)
        x, s = (a.astype(object if is_integer and name in TESTS else float) for a in (x, s))
        return np.asarray((TESTS | ON_FLOATS)[name](x, s), bool if name in TESTS else float)
