// Atomics, fences and cache hints. One thread runs at a time, so a load and a store are atomic.
#pragma once

namespace diffharness {

template <class T, class Update>
T atomic(T* address, Update update, Atomic kind = kUpdate) {
  alignas(T) char bytes[sizeof(T)];
  diffharness_atomic_load(address, bytes, sizeof(T), kind);
  const T old = *reinterpret_cast<T*>(bytes), next = update(old);
  diffharness_atomic_store(address, &next, sizeof(T));
  return old;
}

// Adding floats atomically flushes subnormal numbers, except in shared memory.
inline float sum(const void* address, float a, float b) {
  return diffharness_is_shared(address) ? a + b : flushed(flushed(a) + flushed(b));
}
inline float2 sum(const void* at, float2 a, float2 b) { return {sum(at, a.x, b.x), sum(at, a.y, b.y)}; }
inline float4 sum(const void* at, float4 a, float4 b) {
  return {sum(at, a.x, b.x), sum(at, a.y, b.y), sum(at, a.z, b.z), sum(at, a.w, b.w)};
}

template <class T>
T compare_and_swap(T* address, T compare, T value) {
  const auto update = [=](T old) { return __builtin_memcmp(&old, &compare, sizeof(T)) ? old : value; };
  return atomic(address, update, kCompareAndSwap);
}

// Any type that fills 16 aligned bytes can be exchanged.
template <class T>
using Quadword = std::enable_if_t<sizeof(T) == 16 && alignof(T) >= 16 && std::is_trivially_copyable_v<T>, T>;

}  // namespace diffharness

// Only the types that CUDA has get an overload, so that a file may define the others itself.
#define DIFFHARNESS_SCOPES(define, name, ...) \
  define(name, __VA_ARGS__) define(name##_block, __VA_ARGS__) define(name##_system, __VA_ARGS__)
#define DIFFHARNESS_UPDATE(name, T, kind, next)                                          \
  inline T name(T* address, T value) {                                                   \
    return diffharness::atomic(address, [=](T old) { return next; }, diffharness::kind); \
  }
#define DIFFHARNESS_ONE_SCOPE(name, T, next) DIFFHARNESS_UPDATE(name, T, kUpdate, next)
#define DIFFHARNESS_ATOMIC(name, T, next) DIFFHARNESS_SCOPES(DIFFHARNESS_UPDATE, name, T, kUpdate, next)
#define DIFFHARNESS_COMPARE_AND_SWAP(name, T)                         \
  inline T name(T* address, T compare, T value) {                     \
    return diffharness::compare_and_swap(address, compare, value);    \
  }
#define DIFFHARNESS_EXCHANGE_QUADWORD(name)                           \
  template <class T>                                                  \
  diffharness::Quadword<T> name(T* address, T value) {                \
    return diffharness::atomic(address, [=](T) { return value; });    \
  }
#define DIFFHARNESS_ORDERED(T)                                                                 \
  DIFFHARNESS_SCOPES(DIFFHARNESS_UPDATE, atomicMin, T, kExtreme, value < old ? value : old)    \
  DIFFHARNESS_SCOPES(DIFFHARNESS_UPDATE, atomicMax, T, kExtreme, value > old ? value : old)    \
  DIFFHARNESS_ATOMIC(atomicAnd, T, old & value)                                                \
  DIFFHARNESS_ATOMIC(atomicOr, T, old | value)                                                 \
  DIFFHARNESS_ATOMIC(atomicXor, T, old ^ value)
#define DIFFHARNESS_WORD(T)                       \
  DIFFHARNESS_ORDERED(T)                          \
  DIFFHARNESS_ATOMIC(atomicAdd, T, old + value)   \
  DIFFHARNESS_ATOMIC(atomicExch, T, value)        \
  DIFFHARNESS_SCOPES(DIFFHARNESS_COMPARE_AND_SWAP, atomicCAS, T)

DIFFHARNESS_WORD(int)
DIFFHARNESS_WORD(unsigned)
DIFFHARNESS_WORD(unsigned long long)
DIFFHARNESS_ORDERED(long long)
DIFFHARNESS_COMPARE_AND_SWAP(atomicCAS, unsigned short)
DIFFHARNESS_ATOMIC(atomicAdd, double, old + value)
DIFFHARNESS_ATOMIC(atomicAdd, float, diffharness::sum(address, old, value))
DIFFHARNESS_ATOMIC(atomicAdd, float2, diffharness::sum(address, old, value))
DIFFHARNESS_ATOMIC(atomicAdd, float4, diffharness::sum(address, old, value))
DIFFHARNESS_ONE_SCOPE(atomicAdd, __half, __hadd(old, value))
DIFFHARNESS_ONE_SCOPE(atomicAdd, __half2, __hadd2(old, value))
DIFFHARNESS_ONE_SCOPE(atomicAdd, __nv_bfloat16, __hadd(old, value))
DIFFHARNESS_ONE_SCOPE(atomicAdd, __nv_bfloat162, __hadd2(old, value))
DIFFHARNESS_ATOMIC(atomicExch, float, value)
DIFFHARNESS_ATOMIC(atomicSub, int, old - value)
DIFFHARNESS_ATOMIC(atomicSub, unsigned, old - value)
DIFFHARNESS_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
DIFFHARNESS_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
DIFFHARNESS_EXCHANGE_QUADWORD(atomicExch)
DIFFHARNESS_EXCHANGE_QUADWORD(atomicExch_block)
DIFFHARNESS_EXCHANGE_QUADWORD(atomicExch_system)
template <class T>
diffharness::Quadword<T> atomicCAS(T* address, T compare, T value) {
  return diffharness::compare_and_swap(address, compare, value);
}

inline void __threadfence() { diffharness_fence(true); }
inline void __threadfence_system() { diffharness_fence(true); }
inline void __threadfence_block() { diffharness_fence(false); }

#define DIFFHARNESS_HINTS(T)                                    \
  inline T __ldg(const T* address) { return *address; }         \
  inline T __ldca(const T* address) { return *address; }        \
  inline T __ldcg(const T* address) { return *address; }        \
  inline T __ldcs(const T* address) { return *address; }        \
  inline T __ldcv(const T* address) { return *address; }        \
  inline T __ldlu(const T* address) { return *address; }        \
  inline void __stcg(T* address, T value) { *address = value; }\
  inline void __stcs(T* address, T value) { *address = value; }\
  inline void __stwb(T* address, T value) { *address = value; }\
  inline void __stwt(T* address, T value) { *address = value; }
#define DIFFHARNESS_INTEGER_HINTS(T) DIFFHARNESS_HINTS(signed T) DIFFHARNESS_HINTS(unsigned T)
#define DIFFHARNESS_VECTOR_HINTS(T) DIFFHARNESS_HINTS(T) DIFFHARNESS_HINTS(u##T)
DIFFHARNESS_INTEGER_HINTS(char)
DIFFHARNESS_INTEGER_HINTS(short)
DIFFHARNESS_INTEGER_HINTS(int)
DIFFHARNESS_INTEGER_HINTS(long)
DIFFHARNESS_INTEGER_HINTS(long long)
DIFFHARNESS_VECTOR_HINTS(char2)
DIFFHARNESS_VECTOR_HINTS(char4)
DIFFHARNESS_VECTOR_HINTS(short2)
DIFFHARNESS_VECTOR_HINTS(short4)
DIFFHARNESS_VECTOR_HINTS(int2)
DIFFHARNESS_VECTOR_HINTS(int4)
DIFFHARNESS_VECTOR_HINTS(longlong2)
DIFFHARNESS_HINTS(char)
DIFFHARNESS_HINTS(float)
DIFFHARNESS_HINTS(float2)
DIFFHARNESS_HINTS(float4)
DIFFHARNESS_HINTS(double)
DIFFHARNESS_HINTS(double2)
DIFFHARNESS_HINTS(__half)
DIFFHARNESS_HINTS(__half2)
DIFFHARNESS_HINTS(__nv_bfloat16)
DIFFHARNESS_HINTS(__nv_bfloat162)
