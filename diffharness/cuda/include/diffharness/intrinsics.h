// CUDA's arithmetic built-ins that the C library lacks. The fast, approximate ones are accurate here.
#pragma once

#define DIFFHARNESS_MIN_MAX(R, A, B)                                 \
  inline R min(A a, B b) { return (R)b < (R)a ? (R)b : (R)a; }      \
  inline R max(A a, B b) { return (R)b > (R)a ? (R)b : (R)a; }
#define DIFFHARNESS_INTEGER_MIN_MAX(T)                   \
  DIFFHARNESS_MIN_MAX(T, T, T)                           \
  DIFFHARNESS_MIN_MAX(unsigned T, unsigned T, unsigned T) \
  DIFFHARNESS_MIN_MAX(unsigned T, unsigned T, T)         \
  DIFFHARNESS_MIN_MAX(unsigned T, T, unsigned T)
#define DIFFHARNESS_FLOAT_MIN_MAX(R, A, B)                \
  inline R min(A a, B b) { return fmin(R(a), R(b)); }     \
  inline R max(A a, B b) { return fmax(R(a), R(b)); }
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

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return rsqrt(double(x)); }
inline float rsqrt(float x) { return rsqrtf(x); }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
inline float normcdff(float x) { return normcdf(double(x)); }
// Macros, since newer C libraries declare these names too.
inline double sinpi_(double x) { return x == rint(x) ? 0 * x : sin(M_PI * remainder(x, 2)); }
#define sinpi sinpi_
#define cospi(x) sinpi_(0.5 - fabs(remainder(double(x), 2)))
#define sinpif(x) float(sinpi_(x))
#define cospif(x) float(cospi(x))
inline void sincospif(float x, float* sine, float* cosine) { *sine = sinpif(x), *cosine = cospif(x); }
inline float rcbrtf(float x) { return 1 / cbrt(double(x)); }
inline float norm3df(float a, float b, float c) { return hypot(hypot(double(a), double(b)), double(c)); }
inline void sincos(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
inline float fdividef(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

// The C library declares these names for its own use.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __tanhf tanhf
#define __sincosf sincosf

#define DIFFHARNESS_ROUNDED(letter, T)                          \
  inline T __##letter##add_rn(T a, T b) { return a + b; }       \
  inline T __##letter##sub_rn(T a, T b) { return a - b; }       \
  inline T __##letter##mul_rn(T a, T b) { return a * b; }       \
  inline T __##letter##div_rn(T a, T b) { return a / b; }       \
  inline T __##letter##rcp_rn(T x) { return 1 / x; }            \
  inline T __##letter##sqrt_rn(T x) { return sqrt(x); }
DIFFHARNESS_ROUNDED(f, float)
DIFFHARNESS_ROUNDED(d, double)
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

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

}  // namespace diffharness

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
  inline To name(From x) { return diffharness::saturate<To>(round(double(x)), __VA_ARGS__); }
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
DIFFHARNESS_CONVERT_ALL(__double2int, double, int, INT_MIN, INT_MAX, INT_MIN)
DIFFHARNESS_CONVERT_ALL(__double2ll, double, long long, LLONG_MIN, LLONG_MAX, LLONG_MIN)
DIFFHARNESS_CONVERT_ROUNDED(__half2int, __half, int, INT_MIN, INT_MAX, 0)
DIFFHARNESS_CONVERT_ROUNDED(__bfloat162int, __nv_bfloat16, int, INT_MIN, INT_MAX, 0)
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __ll2float_rn(long long x) { return x; }
inline float __ull2float_rn(unsigned long long x) { return x; }
inline float __double2float_rn(double x) { return x; }
inline double __int2double_rn(int x) { return x; }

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
inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
}

// The half functions that NVIDIA's headers have for the device alone.
#define DIFFHARNESS_HALF_FUNCTION(T, Pair, name, function)     \
  inline T h##name(T x) { return T(function(double(x))); }     \
  inline Pair h2##name(Pair x) { return Pair(h##name(x.x), h##name(x.y)); }
#define DIFFHARNESS_HALF_FUNCTIONS(T, Pair)                                              \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, ceil, ceil)                                         \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, floor, floor)                                       \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, rint, rint)                                         \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, trunc, trunc)                                       \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, sqrt, sqrt)                                         \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, rsqrt, rsqrt)                                       \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, rcp, __drcp_rn)                                     \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, exp, exp)                                           \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, exp2, exp2)                                         \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, exp10, exp10)                                       \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, log, log)                                           \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, log2, log2)                                         \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, log10, log10)                                       \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, sin, sin)                                           \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, cos, cos)                                           \
  DIFFHARNESS_HALF_FUNCTION(T, Pair, tanh, tanh)                                         \
  inline T __hfma(T a, T b, T c) { return T(fma(double(a), double(b), double(c))); }     \
  inline Pair __hfma2(Pair a, Pair b, Pair c) {                                          \
    return Pair(__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y));                           \
  }
DIFFHARNESS_HALF_FUNCTIONS(__half, __half2)
DIFFHARNESS_HALF_FUNCTIONS(__nv_bfloat16, __nv_bfloat162)

[[noreturn]] inline void __trap() { diffharness_trap("the kernel called __trap()"); }
inline void __nanosleep(unsigned) {}
inline void __builtin_assume(bool) {}
