// The hooks for C++'s own atomics, which host code uses for its reference counts.
#pragma once

#define ON_HOST if (running()) refuse(CALLER, "std::atomic or GCC's atomic built-ins in a kernel")

#define UPDATE_HOOK(bits, name, built_in)                                                       \
  uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t* at, uint##bits##_t value, int) {  \
    ON_HOST;                                                                                    \
    return built_in(at, value, __ATOMIC_SEQ_CST);                                               \
  }
#define SWAP_HOOK(bits, strength)                                                               \
  bool __tsan_atomic##bits##_compare_exchange_##strength(uint##bits##_t* at, uint##bits##_t* old, \
                                                         uint##bits##_t value, int, int) {      \
    ON_HOST;                                                                                    \
    return __atomic_compare_exchange_n(at, old, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST); \
  }
#define ATOMIC_HOOKS(bits)                                                                      \
  uint##bits##_t __tsan_atomic##bits##_load(const uint##bits##_t* at, int) {                    \
    ON_HOST;                                                                                    \
    return __atomic_load_n(at, __ATOMIC_SEQ_CST);                                               \
  }                                                                                             \
  UPDATE_HOOK(bits, store, __atomic_exchange_n)                                                 \
  UPDATE_HOOK(bits, exchange, __atomic_exchange_n)                                              \
  UPDATE_HOOK(bits, fetch_add, __atomic_fetch_add)                                              \
  UPDATE_HOOK(bits, fetch_sub, __atomic_fetch_sub)                                              \
  UPDATE_HOOK(bits, fetch_and, __atomic_fetch_and)                                              \
  UPDATE_HOOK(bits, fetch_or, __atomic_fetch_or)                                                \
  UPDATE_HOOK(bits, fetch_xor, __atomic_fetch_xor)                                              \
  SWAP_HOOK(bits, strong)                                                                       \
  SWAP_HOOK(bits, weak)

extern "C" {

ATOMIC_HOOKS(8)
ATOMIC_HOOKS(16)
ATOMIC_HOOKS(32)
ATOMIC_HOOKS(64)

void __tsan_atomic_thread_fence(int) {
  ON_HOST;
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
}
void __tsan_atomic_signal_fence(int) {}

}  // extern "C"
