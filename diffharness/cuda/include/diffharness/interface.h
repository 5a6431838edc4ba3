// What a kernel built for cuda-host calls in the runtime.
#pragma once

#include <stdint.h>

namespace diffharness {

// What the lanes of one warp operation gave, and which lanes took part.
struct Exchange {
  unsigned long long values[32];
  unsigned lanes;
};

// How a thread's atomic relates to the plain reads of other threads. A compare-and-swap loop
// starts from a plain read, and is right whatever that read returns. So is a minimum or maximum
// that a read guards.
enum Atomic { kUpdate, kCompareAndSwap, kExtreme };

}  // namespace diffharness

extern "C" {
// Waits for the block. Returns how many threads gave a true predicate, and how many arrived.
void diffharness_barrier(int predicate, int* agreed, int* arrived);
// Waits for the lanes in `mask`.
void diffharness_exchange(const char* operation, unsigned mask, unsigned long long value,
                          diffharness::Exchange* result);
// The bits of the NaN that this shuffle gives for a lane that takes no part.
unsigned diffharness_missing_lane(const char* operation);
unsigned diffharness_active_lanes();
// Checks an atomic access and reads its old value; the store that follows completes it.
void diffharness_atomic_load(void* address, void* old, int size, diffharness::Atomic kind);
void diffharness_atomic_store(void* address, const void* value, int size);
bool diffharness_is_shared(const void* address);
void diffharness_fence(bool whole_device);
// Precedes a `return;` that is not the last statement of its function.
void diffharness_returns();
void* diffharness_dynamic_shared();
[[noreturn]] void diffharness_trap(const char* why);
[[noreturn]] void diffharness_refuse(const char* what);

// For a program whose host code runs.
struct DiffharnessHost {
  void* answer;  // the Python function behind diffharness_ask
  uint64_t (*ask)(const char*, uint64_t, uint64_t, uint64_t);
  void* state;  // the framework's own
};
extern DiffharnessHost diffharness_host;
// Refuses to go on within a kernel.
void diffharness_on_host();
}
