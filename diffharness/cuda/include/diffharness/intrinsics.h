// CUDA's arithmetic built-ins that the C library lacks, each with all of CUDA's overloads. The fast,
// approximate ones are accurate here, but keep their special cases.
// Those that are noexcept have names which some versions of the C library declare too.
#pragma once

namespace diffharness {

template <class To, class From>
To bits(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  __builtin_memcpy(&result, &value, sizeof(To));
  return result;
}

// A GPU's conversion to an integer saturates.
template <class To>
To saturate(double x, To lowest, To highest, To if_nan) {
  return x != x ? if_nan : x <= lowest ? lowest : x >= highest ? highest : To(x);
}

// By name, since a file may switch the half types' conversions and operators off.
inline double wide(double x) { return x; }
inline double wide(__half x) { return __half2float(x); }
inline double wide(__nv_bfloat16 x) { return __bfloat162float(x); }

inline double reciprocal(double x) { return 1 / x; }
inline float flushed(float x) { return fabsf(x) < FLT_MIN ? copysignf(0, x) : x; }

// These pass over a NaN, and put -0 below +0.
template <class T> T least(T a, T b) { return a != a || b < a || (b == a && signbit(b)) ? b : a; }
template <class T> T most(T a, T b) { return a != a || b > a || (b == a && signbit(a)) ? b : a; }

// a * b + c, for a product that is exact. An inexact sum ends in an odd bit, so that it does not
// look like a tie when it is rounded again, to a half type.
inline double fused(double a, double b, double c) {
  const double product = a * b, sum = product + c;
  const double lost = fabs(product) > fabs(c) ? c - (sum - product) : product - (sum - c);
  if (!isfinite(sum) || lost == 0 || bits<uint64_t>(sum) & 1) return sum;
  return nextafter(sum, lost * INFINITY);
}

}  // namespace diffharness

#define DIFFHARNESS_MIN_MAX(R, A, B)                                 \
  inline R min(A a, B b) { return (R)b < (R)a ? (R)b : (R)a; }      \
  inline R max(A a, B b) { return (R)b > (R)a ? (R)b : (R)a; }
#define DIFFHARNESS_INTEGER_MIN_MAX(T)                   \
  DIFFHARNESS_MIN_MAX(T, T, T)                           \
  DIFFHARNESS_MIN_MAX(unsigned T, unsigned T, unsigned T) \
  DIFFHARNESS_MIN_MAX(unsigned T, unsigned T, T)         \
  DIFFHARNESS_MIN_MAX(unsigned T, T, unsigned T)
#define DIFFHARNESS_FLOAT_MIN_MAX(R, A, B)                       \
  inline R min(A a, B b) { return diffharness::least<R>(a, b); } \
  inline R max(A a, B b) { return diffharness::most<R>(a, b); }
DIFFHARNESS_INTEGER_MIN_MAX(int)
DIFFHARNESS_INTEGER_MIN_MAX(long)
DIFFHARNESS_INTEGER_MIN_MAX(long long)
DIFFHARNESS_FLOAT_MIN_MAX(float, float, float)
DIFFHARNESS_FLOAT_MIN_MAX(double, double, double)
DIFFHARNESS_FLOAT_MIN_MAX(double, float, double)
DIFFHARNESS_FLOAT_MIN_MAX(double, double, float)
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

// The three forms of a function, from its value at a long double x.
#define DIFFHARNESS_FUNCTION(name, value)                                    \
  inline double name(double argument) noexcept {                             \
    const long double x = argument;                                          \
    return value;                                                            \
  }                                                                          \
  inline float name##f(float x) noexcept { return name(double(x)); }         \
  inline float name(float x) { return name##f(x); }
DIFFHARNESS_FUNCTION(rsqrt, 1 / sqrtl(x))
DIFFHARNESS_FUNCTION(normcdf, erfcl(-x * M_SQRT1_2l) / 2)
DIFFHARNESS_FUNCTION(cospi, sinl(M_PIl * (0.5 - fabsl(remainderl(x, 2)))))
DIFFHARNESS_FUNCTION(sinpi, x == rintl(x) ? 0 * x
                                          : sinl(M_PIl * remainderl(x, 1)) * (fmodl(rintl(x), 2) ? -1 : 1))
inline void sincospif(float x, float* sine, float* cosine) { *sine = sinpif(x), *cosine = cospif(x); }
inline float fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }

// The C library has these names for double alone.
inline void sincos(float x, float* sine, float* cosine) { *sine = sin(double(x)), *cosine = cos(double(x)); }
inline float exp10(float x) { return exp10(double(x)); }
inline float j0(float x) { return j0(double(x)); }
inline float j1(float x) { return j1(double(x)); }
inline float jn(int n, float x) { return jn(n, double(x)); }
inline float y0(float x) { return y0(double(x)); }
inline float y1(float x) { return y1(double(x)); }
inline float yn(int n, float x) { return yn(n, double(x)); }

inline float __expf(float x) noexcept { return exp(double(x)); }
inline float __exp10f(float x) noexcept { return exp10(double(x)); }
inline float __logf(float x) noexcept { return log(double(x)); }
inline float __log2f(float x) noexcept { return log2(double(x)); }
inline float __log10f(float x) noexcept { return log10(double(x)); }
inline float __tanhf(float x) noexcept { return tanh(double(x)); }
inline float __cosf(float x) noexcept { return cos(double(x)); }
inline float __sinf(float x) noexcept { return sin(double(diffharness::flushed(x))); }
inline float __tanf(float x) noexcept { return tan(double(diffharness::flushed(x))); }
inline void __sincosf(float x, float* sine, float* cosine) noexcept {
  *sine = __sinf(x), *cosine = __cosf(x);
}
// A GPU takes the logarithm too, so a negative base gives NaN, as does 0 to the power of 0.
inline float __powf(float a, float b) noexcept { return exp2(b * log2(double(a))); }
// A GPU multiplies by the reciprocal, which it flushes to zero.
inline float __fdividef(float a, float b) { return fabsf(b) > 0x1p126f ? a * copysignf(0, b) : a / b; }

inline float __frsqrt_rn(float x) { return rsqrtf(x); }

inline int __float_as_int(float x) { return diffharness::bits<int>(x); }
inline unsigned __float_as_uint(float x) { return diffharness::bits<unsigned>(x); }
inline float __int_as_float(int x) { return diffharness::bits<float>(x); }
inline float __uint_as_float(unsigned x) { return diffharness::bits<float>(x); }
inline long long __double_as_longlong(double x) { return diffharness::bits<long long>(x); }
inline double __longlong_as_double(long long x) { return diffharness::bits<double>(x); }
inline int __double2loint(double x) { return int(__double_as_longlong(x)); }
inline int __double2hiint(double x) { return int(__double_as_longlong(x) >> 32); }
inline double __hiloint2double(int high, int low) {
  return diffharness::bits<double>(uint64_t(unsigned(high)) << 32 | unsigned(low));
}

#define DIFFHARNESS_CONVERT(name, From, To, round, ...) \
  inline To name(From x) { return diffharness::saturate<To>(round(diffharness::wide(x)), __VA_ARGS__); }
#define DIFFHARNESS_CONVERT_ROUNDED(name, From, To, ...)        \
  DIFFHARNESS_CONVERT(name##_rn, From, To, rint, __VA_ARGS__)   \
  DIFFHARNESS_CONVERT(name##_rd, From, To, floor, __VA_ARGS__)  \
  DIFFHARNESS_CONVERT(name##_ru, From, To, ceil, __VA_ARGS__)
#define DIFFHARNESS_CONVERT_ALL(name, From, To, ...)            \
  DIFFHARNESS_CONVERT_ROUNDED(name, From, To, __VA_ARGS__)      \
  DIFFHARNESS_CONVERT(name##_rz, From, To, trunc, __VA_ARGS__)
DIFFHARNESS_CONVERT_ALL(__float2int, float, int, INT_MIN, INT_MAX, 0)
DIFFHARNESS_CONVERT_ALL(__float2uint, float, unsigned, 0, UINT_MAX, 0)
DIFFHARNESS_CONVERT_ALL(__float2ll, float, long long, LLONG_MIN, LLONG_MAX, LLONG_MIN)
DIFFHARNESS_CONVERT_ALL(__float2ull, float, unsigned long long, 0, ULLONG_MAX, 1ull << 63)
DIFFHARNESS_CONVERT_ALL(__double2uint, double, unsigned, 0, UINT_MAX, 1u << 31)
DIFFHARNESS_CONVERT_ALL(__double2ull, double, unsigned long long, 0, ULLONG_MAX, 1ull << 63)
DIFFHARNESS_CONVERT_ALL(__double2int, double, int, INT_MIN, INT_MAX, INT_MIN)
DIFFHARNESS_CONVERT_ALL(__double2ll, double, long long, LLONG_MIN, LLONG_MAX, LLONG_MIN)
DIFFHARNESS_CONVERT_ROUNDED(__half2int, __half, int, INT_MIN, INT_MAX, 0)
DIFFHARNESS_CONVERT_ROUNDED(__bfloat162int, __nv_bfloat16, int, INT_MIN, INT_MAX, 0)
inline double __int2double_rn(int x) { return x; }
inline double __uint2double_rn(unsigned x) { return x; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __mul24(int a, int b) { return (a << 8 >> 8) * (b << 8 >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
inline long long __mul64hi(long long a, long long b) { return static_cast<__int128>(a) * b >> 64; }
inline unsigned __sad(int a, int b, unsigned sum) { return sum + (unsigned(max(a, b)) - min(a, b)); }
inline unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + (max(a, b) - min(a, b)); }
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (x >> bit & 1) << (31 - bit);
  return reversed;
}
inline unsigned long long __brevll(unsigned long long x) {
  return uint64_t(__brev(x)) << 32 | __brev(x >> 32);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return (uint64_t(high) << 32 | low) << (by & 31) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return (uint64_t(high) << 32 | low) >> (by & 31);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned result = 0;
  for (int byte = 0; byte < 4; ++byte) {
    result |= uint8_t((uint64_t(high) << 32 | low) >> 8 * (selectors >> 4 * byte & 7)) << 8 * byte;
  }
  return result;
}
#define DIFFHARNESS_DOT(T, Bytes)                                                            \
  inline T __dp4a(Bytes a, Bytes b, T sum) {                                                 \
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;                              \
  }                                                                                          \
  inline T __dp4a(T a, T b, T sum) {                                                         \
    return __dp4a(diffharness::bits<Bytes>(a), diffharness::bits<Bytes>(b), sum);            \
  }
DIFFHARNESS_DOT(int, char4)
DIFFHARNESS_DOT(unsigned, uchar4)
// For integers, this name means half of the sum.
inline int __hadd(int a, int b) { return (int64_t(a) + b) >> 1; }
inline int __rhadd(int a, int b) { return (int64_t(a) + b + 1) >> 1; }
inline unsigned __uhadd(unsigned a, unsigned b) { return (uint64_t(a) + b) >> 1; }
inline unsigned __urhadd(unsigned a, unsigned b) { return (uint64_t(a) + b + 1) >> 1; }

// The half functions that NVIDIA's headers have for the device alone.
#define DIFFHARNESS_HALF_FUNCTION(T, narrow, name, function)                   \
  inline T h##name(T x) { return narrow(function(diffharness::wide(x))); }     \
  inline T##2 h2##name(T##2 x) { return {h##name(x.x), h##name(x.y)}; }
#define DIFFHARNESS_HALF_PAIR(T, kind)                                         \
  inline T##2 __hfma2##kind(T##2 a, T##2 b, T##2 c) {                          \
    return {__hfma##kind(a.x, b.x, c.x), __hfma##kind(a.y, b.y, c.y)};         \
  }
#define DIFFHARNESS_HALF_FUNCTIONS(T, narrow)                                  \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, ceil, ceil)                             \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, floor, floor)                           \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, rint, rint)                             \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, trunc, trunc)                           \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, sqrt, sqrt)                             \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, rsqrt, rsqrt)                           \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, rcp, diffharness::reciprocal)           \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, exp, exp)                               \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, exp2, exp2)                             \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, exp10, exp10)                           \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, log, log)                               \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, log2, log2)                             \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, log10, log10)                           \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, sin, sin)                               \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, cos, cos)                               \
  DIFFHARNESS_HALF_FUNCTION(T, narrow, tanh, tanh)                             \
  inline T __hfma(T a, T b, T c) {                                             \
    using diffharness::wide;                                                   \
    return narrow(diffharness::fused(wide(a), wide(b), wide(c)));              \
  }                                                                            \
  inline T __hfma_relu(T a, T b, T c) {                                        \
    const double sum = diffharness::wide(__hfma(a, b, c));                     \
    return narrow(sum <= 0 ? 0 : sum);                                         \
  }                                                                            \
  inline T __hfma_sat(T a, T b, T c) {                                         \
    return narrow(__saturatef(diffharness::wide(__hfma(a, b, c))));            \
  }                                                                            \
  DIFFHARNESS_HALF_PAIR(T, )                                                   \
  DIFFHARNESS_HALF_PAIR(T, _relu)                                              \
  DIFFHARNESS_HALF_PAIR(T, _sat)
DIFFHARNESS_HALF_FUNCTIONS(__half, __double2half)
DIFFHARNESS_HALF_FUNCTIONS(__nv_bfloat16, __double2bfloat16)

[[noreturn]] inline void __trap() { diffharness_trap("the kernel called __trap()"); }
inline void __nanosleep(unsigned) {}
inline void __builtin_assume(bool) {}
