// The state of one launch, and the way out of it when a kernel faults.
#pragma once

#include <setjmp.h>
#include <signal.h>

#include <cstdarg>
#include <cstdint>
#include <cstdio>

#include "../include/diffharness/interface.h"

struct Dim { unsigned x, y, z; };
extern "C" {
Dim threadIdx, blockIdx, blockDim, gridDim;
}

namespace {

constexpr int kMaxFrames = 32;
constexpr int kWarp = 32;

// host_launch.py mirrors these six declarations.
enum Space : int32_t { kArgument, kConstArgument, kVariable, kStaticShared, kDynamicShared, kUnchecked, kFreed };
enum FaultKind : int32_t {
  kNoFault, kOutOfBounds, kRace, kBarrier, kMisaligned, kUninitialised, kTrap, kNotEmulated,
  kBadLaunch, kInterrupted
};

struct RegionSpec {
  uint64_t begin, size;
  int32_t space, granule;
};

struct LaunchSpec {
  void (*entry)(void**);
  void** arguments;
  Dim grid, block;
  const RegionSpec* regions;
  uint64_t region_count;
  // Pairs of accesses whose race is harmless, as offsets into the library.
  const uint32_t (*excused)[2];
  uint64_t excused_count;
  uint64_t library, shared_limit;
  void* correction;
};

struct Place {
  int64_t thread;  // over the whole grid, or -1
  uint64_t frames[kMaxFrames];  // return addresses, innermost first, up to a 0
};

struct Fault {
  int32_t kind, region;
  int64_t offset;
  Place place, other;
  char message[256];
};

struct Fiber;

// Where an access happened: two return addresses, as offsets into the kernels' library.
struct Site { uint32_t code, caller; };

struct Thread {
  enum State { kNew, kRunnable, kAtBarrier, kAtWarpOperation, kAtActiveMask, kExited } state;
  uint32_t id;  // over the whole grid
  Dim index;
  Fiber* fiber;
  char* stack;

  // The calls that led here, and a hash of them that tells two callers of one function apart.
  void* frames[kMaxFrames];
  int depth;
  uint64_t path;

  // What it waits at, and with what.
  void* waits_at;
  const char* operation;
  unsigned mask;
  unsigned long long value;
  diffharness::Exchange* exchange;

  // Lane l's accesses before the tick `synced[l]` are ordered before this thread's.
  uint32_t synced[kWarp];
  // The tick of its last atomic, which orders it after earlier fences.
  uint32_t acquired;
  bool has_fenced;

  // How often it has waited or used memory other than its stack, and that count at its last
  // `return;`. They are equal at the exit of a thread that returned early.
  uint64_t steps, steps_at_return;

  // What it has been reading with nothing else in between.
  struct { const void* address; uint64_t value, accesses; int count; } polled;
  uint64_t accesses;
};

struct Launch {
  jmp_buf exit;
  Fault* fault;
  LaunchSpec spec;
  void* owner;  // the thread pointer of the process's thread that runs it
  uint32_t block_size, first_thread;
  // Advances at each barrier, warp operation and fence.
  uint32_t tick, barrier_tick;
  Thread threads[1024];
  Thread* current;
  volatile sig_atomic_t interrupted;
} launch;

// The kernel's thread that calls this, or null for host code, which has the same hooks.
inline Thread* running() { return launch.owner == __builtin_thread_pointer() ? launch.current : nullptr; }

Place place_of(const Thread& thread, void* code) {
  Place place{thread.id, {}};
  int count = 0;
  if (code) place.frames[count++] = reinterpret_cast<uint64_t>(code);
  for (int frame = thread.depth < kMaxFrames ? thread.depth : kMaxFrames; frame-- > 0;) {
    if (count < kMaxFrames - 1) place.frames[count++] = reinterpret_cast<uint64_t>(thread.frames[frame]);
  }
  return place;
}

__attribute__((format(printf, 3, 4)))
Fault fault_at(FaultKind kind, void* code, const char* format, ...) {
  Fault fault{kind, -1, 0, place_of(*launch.current, code), {-1, {}}, {}};
  va_list values;
  va_start(values, format);
  vsnprintf(fault.message, sizeof fault.message, format, values);
  va_end(values);
  return fault;
}

// A fault that waits, because what comes next may name its cause better.
Fault deferred;

// Ends the launch. A deferred fault comes first, unless this fault is its cause.
[[noreturn]] void raise_fault(const Fault& fault, bool explains_deferred = false) {
  *launch.fault = deferred.kind && !explains_deferred ? deferred : fault;
  _longjmp(launch.exit, 1);
}

void raise_deferred() {
  if (deferred.kind) raise_fault(deferred);
}

}  // namespace
