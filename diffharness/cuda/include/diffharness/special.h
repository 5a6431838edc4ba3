// CUDA's special functions, and its arithmetic with a direction of rounding.
#pragma once

namespace diffharness {

// The x at which erfc(x) is y, for y from 0 to 1. Newton's method on the logarithm, which is concave,
// comes down to it from the right.
inline long double inverse_erfc(long double y) {
  if (!(y > 0)) return y == 0 ? INFINITY : NAN;
  long double x = sqrtl(-logl(y));
  for (int step = 0; step < 12; ++step) {
    x += logl(erfcl(x) / y) * erfcl(x) * expl(x * x) / M_2_SQRTPIl;
  }
  return x;
}

// Near 0, 1 - y would lose y's last digits, so Newton's method runs on erf itself.
inline long double inverse_erf(long double y) {
  if (!(fabsl(y) < 0.5)) return copysignl(inverse_erfc(1 - fabsl(y)), y);
  long double x = y;
  for (int step = 0; step < 6 && y; ++step) x -= (erfl(x) - y) * expl(x * x) / M_2_SQRTPIl;
  return x;
}

inline long double any_inverse_erfc(long double y) { return y < 0.5 ? inverse_erfc(y) : inverse_erf(1 - y); }

// Where erfc is too small even for a long double, its asymptotic series is exact enough.
inline long double scaled_erfc(long double x) {
  if (!(x > 100)) return expl(x * x) * erfcl(x);
  const long double q = 1 / (2 * x * x);
  return M_2_SQRTPIl / (2 * x) * (1 - q * (1 - 3 * q * (1 - 5 * q * (1 - 7 * q))));
}

inline long double length(long double a, long double b, long double c = 0, long double d = 0) {
  return hypotl(hypotl(a, b), hypotl(c, d));
}

// The volatile values keep the operation between the two changes of the mode.
template <class T, class Operation, class... A>
T rounded(int mode, Operation operation, volatile A... values) {
  fesetround(mode);
  const volatile T result = operation(values...);
  fesetround(FE_TONEAREST);
  return result;
}

}  // namespace diffharness

DIFFHARNESS_FUNCTION(rcbrt, 1 / cbrtl(x))
DIFFHARNESS_FUNCTION(erfinv, diffharness::inverse_erf(x))
DIFFHARNESS_FUNCTION(erfcinv, diffharness::any_inverse_erfc(x))
DIFFHARNESS_FUNCTION(erfcx, diffharness::scaled_erfc(x))
DIFFHARNESS_FUNCTION(normcdfinv, 0 - M_SQRT2l * diffharness::any_inverse_erfc(2 * x))

inline void sincospi(double x, double* sine, double* cosine) { *sine = sinpi(x), *cosine = cospi(x); }
inline void sincospi(float x, float* sine, float* cosine) { sincospif(x, sine, cosine); }

#define DIFFHARNESS_LENGTHS(T, f)                                                       \
  inline T rhypot##f(T a, T b) { return 1 / diffharness::length(a, b); }                \
  inline T norm3d##f(T a, T b, T c) { return diffharness::length(a, b, c); }            \
  inline T rnorm3d##f(T a, T b, T c) { return 1 / diffharness::length(a, b, c); }       \
  inline T norm4d##f(T a, T b, T c, T d) { return diffharness::length(a, b, c, d); }    \
  inline T rnorm4d##f(T a, T b, T c, T d) { return 1 / diffharness::length(a, b, c, d); }
DIFFHARNESS_LENGTHS(float, f)
DIFFHARNESS_LENGTHS(double, )

#define DIFFHARNESS_DIRECTION(name, T, mode, parameters, value, ...) \
  inline T name parameters { return diffharness::rounded<T>(mode, [] parameters { return T(value); }, __VA_ARGS__); }
#define DIFFHARNESS_DIRECTED(name, T, ...)                        \
  inline DIFFHARNESS_NEAREST(name##_rn, T, __VA_ARGS__)           \
  DIFFHARNESS_DIRECTION(name##_rz, T, FE_TOWARDZERO, __VA_ARGS__) \
  DIFFHARNESS_DIRECTION(name##_ru, T, FE_UPWARD, __VA_ARGS__)     \
  DIFFHARNESS_DIRECTION(name##_rd, T, FE_DOWNWARD, __VA_ARGS__)
#define DIFFHARNESS_NEAREST(name, T, parameters, value, ...) T name parameters { return value; }
#define DIFFHARNESS_ARITHMETIC(letter, T)                             \
  DIFFHARNESS_DIRECTED(__##letter##add, T, (T a, T b), a + b, a, b)   \
  DIFFHARNESS_DIRECTED(__##letter##sub, T, (T a, T b), a - b, a, b)   \
  DIFFHARNESS_DIRECTED(__##letter##mul, T, (T a, T b), a * b, a, b)   \
  DIFFHARNESS_DIRECTED(__##letter##div, T, (T a, T b), a / b, a, b)   \
  DIFFHARNESS_DIRECTED(__##letter##rcp, T, (T x), 1 / x, x)           \
  DIFFHARNESS_DIRECTED(__##letter##sqrt, T, (T x), sqrt(x), x)
DIFFHARNESS_ARITHMETIC(f, float)
DIFFHARNESS_ARITHMETIC(d, double)
DIFFHARNESS_DIRECTED(__fmaf, float, (float a, float b, float c), fmaf(a, b, c), a, b, c)
DIFFHARNESS_DIRECTED(__fma, double, (double a, double b, double c), fma(a, b, c), a, b, c)
DIFFHARNESS_DIRECTED(__int2float, float, (int x), x, x)
DIFFHARNESS_DIRECTED(__uint2float, float, (unsigned x), x, x)
DIFFHARNESS_DIRECTED(__ll2float, float, (long long x), x, x)
DIFFHARNESS_DIRECTED(__ull2float, float, (unsigned long long x), x, x)
DIFFHARNESS_DIRECTED(__double2float, float, (double x), x, x)

inline long long clock64() { return clock(); }
