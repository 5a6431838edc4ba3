// Atomics, fences and cache hints. One thread runs at a time, so a load and a store are atomic.
#pragma once

namespace diffharness {

template <class T> struct Identity { using type = T; };
// The address alone decides the type, as with CUDA's overloads.
template <class T> using Same = typename Identity<T>::type;

template <class T, class Update>
T atomic(T* address, Update update, Atomic kind = kUpdate) {
  T old;
  diffharness_atomic_load(address, &old, sizeof(T), kind);
  const T next = update(old);
  diffharness_atomic_store(address, &next, sizeof(T));
  return old;
}

template <class T> T sum(T a, T b) { return a + b; }
inline float2 sum(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
inline float4 sum(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

}  // namespace diffharness

// Only the types that CUDA has get an overload, so that a file may define the others itself.
#define DIFFHARNESS_ONE_SCOPE(name, T, next)                      \
  inline T name(T* address, T value) {                            \
    return diffharness::atomic(address, [=](T old) { return next; }); \
  }
#define DIFFHARNESS_ATOMIC(name, T, next)       \
  DIFFHARNESS_ONE_SCOPE(name, T, next)          \
  DIFFHARNESS_ONE_SCOPE(name##_block, T, next)  \
  DIFFHARNESS_ONE_SCOPE(name##_system, T, next)
#define DIFFHARNESS_COMPARE_AND_SWAP(T)                                             \
  inline T atomicCAS(T* address, T compare, T value) {                              \
    const auto update = [=](T old) { return old == compare ? value : old; };        \
    return diffharness::atomic(address, update, diffharness::kCompareAndSwap);      \
  }
#define DIFFHARNESS_ORDERED(T)                                  \
  DIFFHARNESS_ATOMIC(atomicMin, T, value < old ? value : old)   \
  DIFFHARNESS_ATOMIC(atomicMax, T, value > old ? value : old)   \
  DIFFHARNESS_ATOMIC(atomicAnd, T, old & value)                 \
  DIFFHARNESS_ATOMIC(atomicOr, T, old | value)                  \
  DIFFHARNESS_ATOMIC(atomicXor, T, old ^ value)
#define DIFFHARNESS_ADD(T) DIFFHARNESS_ATOMIC(atomicAdd, T, diffharness::sum(old, value))
#define DIFFHARNESS_WORD(T)                   \
  DIFFHARNESS_ORDERED(T)                      \
  DIFFHARNESS_ADD(T)                          \
  DIFFHARNESS_ATOMIC(atomicExch, T, value)    \
  DIFFHARNESS_COMPARE_AND_SWAP(T)

DIFFHARNESS_WORD(int)
DIFFHARNESS_WORD(unsigned)
DIFFHARNESS_WORD(unsigned long long)
DIFFHARNESS_ORDERED(long long)
DIFFHARNESS_COMPARE_AND_SWAP(unsigned short)
DIFFHARNESS_ADD(float)
DIFFHARNESS_ADD(double)
DIFFHARNESS_ADD(float2)
DIFFHARNESS_ADD(float4)
DIFFHARNESS_ADD(__half)
DIFFHARNESS_ADD(__half2)
DIFFHARNESS_ADD(__nv_bfloat16)
DIFFHARNESS_ADD(__nv_bfloat162)
DIFFHARNESS_ATOMIC(atomicExch, float, value)
DIFFHARNESS_ATOMIC(atomicSub, int, old - value)
DIFFHARNESS_ATOMIC(atomicSub, unsigned, old - value)
DIFFHARNESS_ATOMIC(atomicInc, unsigned, old >= value ? 0 : old + 1)
DIFFHARNESS_ATOMIC(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)

inline void __threadfence() { diffharness_fence(true); }
inline void __threadfence_system() { diffharness_fence(true); }
inline void __threadfence_block() { diffharness_fence(false); }

#define DIFFHARNESS_LOAD(name) template <class T> T name(const T* address) { return *address; }
#define DIFFHARNESS_STORE(name) \
  template <class T> void name(T* address, diffharness::Same<T> value) { *address = value; }
DIFFHARNESS_LOAD(__ldg)
DIFFHARNESS_LOAD(__ldca)
DIFFHARNESS_LOAD(__ldcg)
DIFFHARNESS_LOAD(__ldcs)
DIFFHARNESS_LOAD(__ldcv)
DIFFHARNESS_LOAD(__ldlu)
DIFFHARNESS_STORE(__stcg)
DIFFHARNESS_STORE(__stcs)
DIFFHARNESS_STORE(__stwb)
DIFFHARNESS_STORE(__stwt)
