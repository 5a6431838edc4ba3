// The cuda-host runtime: runs a kernel's threads one at a time and checks what they do.
//
// Kernels are built with the compiler's thread and undefined-behaviour sanitizers, but not linked
// with their libraries. The hooks that the compiler calls are the ones here.

#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks

#include <signal.h>

#include <cassert>
#include <new>

#include "scheduler.h"

#define CALLER __builtin_return_address(0)

namespace {

// A thread that reads one value this often, and nothing else, waits for a thread that has not run.
constexpr int kSpinLimit = 1 << 18;

void check_spin(const void* address, size_t size, void* code) {
  Thread* thread = running();
  if (!thread) return;
  uint64_t value = 0;
  memcpy(&value, address, std::min(size, sizeof value));
  auto& last = thread->polled;
  const bool again = address == last.address && value == last.value && thread->accesses == last.accesses + 1;
  last = {address, value, thread->accesses, again ? last.count + 1 : 0};
  if (last.count > kSpinLimit) {
    raise_fault(fault_at(kNotEmulated, code, "spinning until another thread changes a value"));
  }
}

void check_alignment(uintptr_t address, size_t alignment, const char* type, void* code) {
  if (address % alignment) {
    const char* format = "accesses %s at an address that is no multiple of %zu";
    raise_fault(located(fault_at(kMisaligned, code, format, type, alignment), address));
  }
}

[[noreturn]] void refuse(void* code, const char* what) {
  if (running()) raise_fault(fault_at(kNotEmulated, code, "%s", what));
  if (diffharness_host.ask) diffharness_host.ask("refuse", uint64_t(what), 0, 0);  // throws
  abort();
}

// Host code may call what is for kernels alone, where nvcc would refuse to build it.
Thread& device_thread(void* code) {
  if (!running()) refuse(code, "a device function that host code calls");
  return *launch.current;
}

constexpr int kSignals[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGINT};
struct sigaction previous_actions[NSIG];

void on_signal(int number) {
  const bool in_kernel = running();
  if (number == SIGINT) {  // the first ends the launch at its next check, the second at once
    if (previous_actions[SIGINT].sa_handler == SIG_IGN) return;
    if (launch.interrupted && in_kernel) raise_fault(fault_at(kInterrupted, nullptr, "is interrupted"), true);
    launch.interrupted = true;
    return;
  }
  if (!in_kernel) {
    sigaction(number, &previous_actions[number], nullptr);  // not ours: it happens again there
    return;
  }
  raise_fault(fault_at(kTrap, nullptr, "got the signal '%s'; a stack overflow can cause that", strsignal(number)));
}

// While it lives, a signal in a kernel is a fault and not the end of the process.
class SignalGuard {
 public:
  SignalGuard() {
    static char memory[1 << 16];
    const stack_t stack{memory, 0, sizeof memory};
    sigaltstack(&stack, &previous_stack_);
    struct sigaction action{};
    action.sa_handler = on_signal;
    action.sa_flags = SA_ONSTACK | SA_NODEFER;
    for (int number : kSignals) sigaction(number, &action, &previous_actions[number]);
  }
  ~SignalGuard() {
    for (int number : kSignals) sigaction(number, &previous_actions[number], nullptr);
    sigaltstack(&previous_stack_, nullptr);
  }

 private:
  stack_t previous_stack_;
};

void run_grid() {
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z) {
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
        run_block();
        launch.first_thread += launch.block_size;
      }
    }
  }
  check_results();
}

// The parts of the sanitizer's descriptors that the hooks read.
struct SourceLocation { const char* file; uint32_t line, column; };
struct TypeDescriptor { uint16_t kind, info; char name[1]; };
struct TypeMismatch { SourceLocation at; const TypeDescriptor* type; unsigned char log_alignment, check; };
struct BadIndex { SourceLocation at; const TypeDescriptor *array, *index; };
struct TwoTypes { SourceLocation at; const TypeDescriptor *first, *second; };

int bits_of(const TypeDescriptor* type) { return type->kind ? type->info : 1 << (type->info >> 1); }

// Whether an array of this type, as the sanitizer spells it, can have elements of this size.
bool could_be(const char* type, uint64_t item) {
  const std::pair<const char*, uint64_t> sizes[] = {
      {"char [", 1}, {"bool [", 1}, {"short ", 2}, {"half [", 2}, {"bfloat16 [", 2},
      {"long ", 8}, {"double [", 8}, {"float [", 4}, {"int [", 4}};
  for (const auto& [name, size] : sizes) {
    if (strstr(type, name)) return item == size;
  }
  return true;
}

}  // namespace

extern "C" {

void* diffharness_dynamic_shared() {
  // Of one size for every launch, and far enough from other data for an overrun to show.
  static struct { char before[1 << 20]; alignas(1024) char memory[1 << 20]; } dynamic;
  return dynamic.memory;
}

// Memory at `hint` if that is free, or null. Mapping one byte more gives an empty array an address.
void* diffharness_allocate(void* hint, size_t size) {
  void* memory = mmap(hint, size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return memory == MAP_FAILED ? nullptr : memory;
}

void diffharness_free(void* memory, size_t size) { munmap(memory, size + 1); }

DiffharnessHost diffharness_host;

void diffharness_launch(const LaunchSpec* spec, Fault* fault) {
  const Dim* block = &spec->block;
  gridDim = spec->grid;
  blockDim = *block;
  launch.spec = *spec;
  launch.fault = fault;
  launch.owner = __builtin_thread_pointer();
  launch.block_size = block->x * block->y * block->z;
  launch.first_thread = launch.tick = launch.interrupted = 0;
  for (uint32_t each = 0; each < launch.block_size; ++each) {
    launch.threads[each] = {};
    launch.threads[each].index = {each % block->x, each / block->x % block->y, each / block->x / block->y};
  }
  static_shared_bytes = 0;
  for (const RegionSpec* each = spec->regions; each < spec->regions + spec->region_count; ++each) {
    regions.push_back({*each, nullptr, __builtin_ctz(each->granule)});
    if (each->space == kDynamicShared) dynamic_shared_bytes = each->size;
  }
  for (Dim* index : {&threadIdx, &blockIdx, &blockDim, &gridDim}) {
    regions.push_back({{uintptr_t(index), sizeof(Dim), kUnchecked, 1}, nullptr, 0});
  }
  for (Region& region : regions) {
    if (region.size) sorted_regions.push_back(&region);
  }
  std::sort(sorted_regions.begin(), sorted_regions.end(), [](Region* a, Region* b) { return a->begin < b->begin; });
  correction = static_cast<Correction*>(spec->correction);
  *correction = {};
  idle_fibers = all_fibers;
  deferred = {};
  index_countdown = 0;
  racing_store.address = nullptr;

  const SignalGuard guard;
  if (!_setjmp(launch.exit)) run_grid();

  launch.current = nullptr;
  for (const Region& region : regions) free(region.cells);
  regions.clear();
  sorted_regions.clear();
  guards.clear();
  shuffles.clear();
  device_fences = block_fences = {};
  if (launch.interrupted) fault->kind = kInterrupted;
}

// ---- What interface.h declares ----

void diffharness_barrier(int predicate, int* agreed, int* arrived) {
  device_thread(CALLER).value = predicate != 0;
  wait_as(Thread::kAtBarrier, CALLER);
  *agreed = agreed_at_barrier;
  *arrived = arrived_at_barrier;
}

void diffharness_exchange(const char* operation, unsigned mask, unsigned long long value,
                          diffharness::Exchange* result) {
  Thread& thread = device_thread(CALLER);
  if (!(mask >> (thread.id - launch.first_thread) % kWarp & 1)) {
    raise_fault(fault_at(kBarrier, CALLER, "calls %s with the mask 0x%08x, which leaves out its own lane", operation, mask));
  }
  thread.operation = operation;
  thread.mask = mask;
  thread.value = value;
  thread.exchange = result;
  wait_as(Thread::kAtWarpOperation, CALLER);
}

unsigned diffharness_missing_lane(const char* operation) { return missing_lane(operation, CALLER); }

unsigned diffharness_active_lanes() {
  device_thread(CALLER);
  wait_as(Thread::kAtActiveMask, CALLER);
  return launch.current->mask;
}

void diffharness_atomic_load(void* address, void* old, int size, diffharness::Atomic kind) {
  Thread& thread = device_thread(CALLER);
  check_alignment(uintptr_t(address), size, "an atomic", CALLER);
  check_access(address, size, Mode(kAtomicUpdate + int(kind)), CALLER);
  thread.acquired = launch.tick;
  memcpy(old, address, size);
}

void diffharness_atomic_store(void* address, const void* value, int size) {
  if (!memcmp(address, value, size)) check_spin(address, size, CALLER);
  memcpy(address, value, size);
}

bool diffharness_is_shared(const void* address) {
  return std::any_of(regions.begin(), regions.end(), [=](const Region& region) {
    return region.is_shared() && uintptr_t(address) - region.begin < region.size;
  });
}

void diffharness_fence(bool whole_device) {
  (whole_device ? device_fences : block_fences).add(device_thread(CALLER).id, ++launch.tick);
  launch.current->has_fenced |= whole_device;
}

void diffharness_returns() {
  if (running()) launch.current->steps_at_return = launch.current->steps;
}

void diffharness_trap(const char* why) {
  device_thread(CALLER);
  raise_fault(fault_at(kTrap, CALLER, "%s", why));
}

void diffharness_on_host() {
  if (running()) refuse(CALLER, "a launch from within a kernel, or a call there of CUDA's runtime API");
}

void diffharness_refuse(const char* what) { refuse(CALLER, what); }

// ---- -fsanitize=thread ----

void __tsan_init() {}

void __tsan_func_entry(void* caller) {
  if (Thread* thread = running()) {
    if (thread->depth < kMaxFrames) {
      thread->frames[thread->depth] = caller;
      thread->path += uintptr_t(caller) * (2 * thread->depth + 1) * 0x9e3779b97f4a7c15;
    }
    ++thread->depth;
  }
}

void __tsan_func_exit() {
  if (Thread* thread = running(); thread && --thread->depth < kMaxFrames) {
    thread->path -= uintptr_t(thread->frames[thread->depth]) * (2 * thread->depth + 1) * 0x9e3779b97f4a7c15;
  }
}

#define ACCESS_HOOKS(size)                                                               \
  void __tsan_read##size(void* address) { check_access(address, size, kLoad, CALLER); }   \
  void __tsan_write##size(void* address) { check_access(address, size, kStore, CALLER); } \
  void __tsan_volatile_write##size(void* address) {                                       \
    check_access(address, size, kVolatileStore, CALLER);                                  \
  }                                                                                       \
  void __tsan_volatile_read##size(void* address) {                                        \
    check_access(address, size, kVolatileLoad, CALLER);                                   \
    check_spin(address, size, CALLER);                                                    \
  }
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
void __tsan_read_range(void* address, size_t size) { check_access(address, size, kLoad, CALLER); }
void __tsan_write_range(void* address, size_t size) { check_access(address, size, kStore, CALLER); }
void __tsan_vptr_update(void** address, void*) { check_access(address, sizeof(void*), kStore, CALLER); }

// ---- Library calls, which the linker wraps ----

void* __wrap_memmove(void* to, const void* from, size_t size) {
  check_access(from, size, kLoad, CALLER);
  check_access(to, size, kStore, CALLER);
  return memmove(to, from, size);
}
void* __wrap_memcpy(void*, const void*, size_t) __attribute__((alias("__wrap_memmove")));

void* __wrap_memset(void* to, int value, size_t size) {
  check_access(to, size, kStore, CALLER);
  return memset(to, value, size);
}

void __wrap___assert_fail(const char* condition, const char* file, unsigned line, const char* function) {
  if (!running()) __assert_fail(condition, file, line, function);
  raise_fault(fault_at(kTrap, CALLER, "fails the assertion %s", condition));
}

void __wrap_abort() {
  if (!running()) abort();
  raise_fault(fault_at(kTrap, CALLER, "calls abort or exit"));
}

void __wrap_exit(int status) {
  if (!running()) exit(status);
  raise_fault(fault_at(kTrap, CALLER, "calls abort or exit"));
}

#define ALLOCATION_HOOK(name, real)                                    \
  void* __wrap_##name(size_t size) {                                   \
    if (running()) refuse(CALLER, "malloc or new in a kernel");        \
    return real(size);                                                 \
  }
ALLOCATION_HOOK(malloc, malloc)
ALLOCATION_HOOK(_Znwm, operator new)
ALLOCATION_HOOK(_Znam, operator new[])

// ---- -fsanitize=undefined ----

void __ubsan_handle_type_mismatch_v1(const TypeMismatch* data, uintptr_t address) {
  if (running()) check_alignment(address, size_t(1) << data->log_alignment, data->type->name, CALLER);
}

void __ubsan_handle_out_of_bounds(const BadIndex* data, uintptr_t index) {
  if (!running()) return;
  // An array of this length may be a shared one. There it is the accesses that are checked, since
  // forming an address past the end does no harm.
  const char* bracket = strchr(data->array->name, '[');
  indexed_length = std::max(bracket ? atoll(bracket + 1) : 0, 1ll);
  const bool is_flat = bracket && !strchr(bracket + 1, '[');
  for (const Region& region : regions) {
    const bool fits = region.size % indexed_length == 0 &&
                      (!is_flat || could_be(data->array->name, region.size / indexed_length));
    if (region.space == kStaticShared && fits) return;
  }
  raise_deferred();
  const bool is_int32 = data->index->info == (5 << 1 | 1);
  const long long value = is_int32 ? int32_t(index) : index;
  deferred = fault_at(kOutOfBounds, CALLER, "uses the index %lld, out of bounds for %s", value, data->array->name);
  index_countdown = 16;
}

void __ubsan_handle_missing_return() {
  if (!running()) refuse(CALLER, "host code that reaches the end of a function that must return a value");
  raise_fault(fault_at(kTrap, CALLER, "reaches the end of a function that must return a value"));
}

void __ubsan_handle_float_cast_overflow(const TwoTypes* types, uint64_t value) {
  if (!running()) return;
  const int from = bits_of(types->first), to = bits_of(types->second);
  float single;
  double x;
  memcpy(&single, &value, sizeof single);
  memcpy(&x, &value, sizeof x);
  const bool is_possible = (from == 32 || from == 64) && (to == 32 || to == 64);
  const char* what = "a cast of NaN or an out-of-range value to this integer (__float2int_rz saturates)";
  correct(is_possible ? cast_of(from == 32 ? single : x, from, to, types->second->info & 1) : Correction{},
          is_possible, what, CALLER);
}

// A GPU shifts all the bits out, where this processor takes the count modulo the width.
void __ubsan_handle_shift_out_of_bounds(const TwoTypes* types, uint64_t, uint64_t count) {
  if (!running()) return;
  const bool is_possible = bits_of(types->first) <= 64 && (bits_of(types->second) <= 32 || count >> 32 == 0);
  correct({Correction::kShift, 0, count}, is_possible, "a shift here by the width of its type or more", CALLER);
}

void __ubsan_handle_divrem_overflow() { refuse(CALLER, "an integer division by zero"); }

}  // extern "C"

#include "host_atomics.h"
