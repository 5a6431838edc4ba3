// The check of each access: that it lies within a region, that it races with no other, and that
// shared memory was written before it is read.
#pragma once

#include <cstdlib>
#include <cstring>
#include <vector>

#include "fibers.h"
#include "ordering.h"
#include "undefined.h"

namespace {

constexpr uint64_t kStaticSharedLimit = 48 << 10;
// An address this far from every region is blamed on none.
constexpr uint64_t kNear = 1ull << 39;

// The accesses of one granule that a later one can race with. Of several unordered reads two are
// enough, since a store can be the same thread as only one of them.
struct Cell { Access store, atomic, loads[2]; };

// Set in the site of a compare-and-swap, and of an atomic minimum or maximum.
constexpr uint32_t kSwapFlag = 1u << 31, kExtremeFlag = 1u << 30, kFlags = kSwapFlag | kExtremeFlag;

struct Region : RegionSpec {
  Cell* cells;
  int shift;  // log2 of the granule, which shrinks to the finest access seen

  bool is_shared() const { return space == kStaticShared || space == kDynamicShared; }
  size_t count(int by) const { return (size + (1ull << by) - 1) >> by; }
};

std::vector<Region> regions;
// Those that are not empty, by their addresses.
std::vector<Region*> sorted_regions;
uint64_t static_shared_bytes, dynamic_shared_bytes;

inline Region* region_at(uintptr_t address) {
  Region* const* first = sorted_regions.data();
  for (size_t count = sorted_regions.size(); count > 1; count -= count / 2) {
    first += first[count / 2]->begin <= address ? count / 2 : 0;
  }
  return address - (*first)->begin < (*first)->size ? *first : nullptr;
}

enum Mode { kLoad, kVolatileLoad, kStore, kVolatileStore, kAtomicUpdate, kAtomicSwap, kAtomicExtreme };
const char* verb(Mode mode) { return mode < kStore ? "reads" : mode < kAtomicUpdate ? "writes" : "atomically updates"; }

inline uint32_t within_library(void* code) { return uintptr_t(code) - launch.spec.library; }

// Whether the caller has declared this access's race harmless: that with `other`, or with any.
bool is_excused(void* code, const Access* other = nullptr) {
  for (uint64_t each = 0; each < launch.spec.excused_count; ++each) {
    for (int side : {0, 1}) {
      const uint32_t* pair = launch.spec.excused[each];
      if (pair[side] == within_library(code) && (!other || pair[!side] == (other->site.code & ~kFlags))) return true;
    }
  }
  return false;
}

// The loads in `if (v > *p) atomicMax(p, v)`, which is right whatever they return. One is known by
// the atomic that follows it, and until then there is nothing for it to race with.
std::vector<uint32_t> guards;

bool is_guard(uint32_t code) { return std::find(guards.begin(), guards.end(), code) != guards.end(); }

// Threads may all store one same value. A hook runs before its store, so a store that would race
// is judged afterwards, by whether it changed the bytes.
struct {
  Fault fault;
  const void* address;
  std::vector<char> before;
} racing_store;

inline void check_racing_store() {
  if (!racing_store.address) return;
  const bool changed = memcmp(racing_store.address, racing_store.before.data(), racing_store.before.size());
  racing_store.address = nullptr;
  if (changed) raise_fault(racing_store.fault);
}

Fault located(Fault fault, uintptr_t address) {
  uint64_t nearest = kNear;
  for (const Region& region : regions) {
    const uint64_t end = region.begin + region.size;
    const uint64_t distance = address < region.begin ? region.begin - address : address < end ? 0 : address - end + 1;
    if (region.space != kUnchecked && distance < nearest) {
      nearest = distance;
      fault.region = &region - regions.data();
      fault.offset = address - region.begin;
    }
  }
  return fault;
}

// A local array is checked by its index alone, whose fault waits for this many more accesses in case
// it turns out to be for shared memory; and the array's length.
int index_countdown;
uint64_t indexed_length;

[[noreturn]] __attribute__((noinline))
void out_of_bounds(uintptr_t address, size_t size, Mode mode, void* code) {
  const char* where = address < 4096 ? "through a null pointer" : "out of bounds";
  Fault fault = fault_at(kOutOfBounds, code, "%s %zu bytes %s", verb(mode), size, where);
  fault = located(fault, address);
  raise_fault(fault, index_countdown && fault.region >= 0 && regions[fault.region].is_shared());
}

__attribute__((noinline))
Fault race(const Access& other, Mode theirs, Mode ours, uintptr_t address, void* code) {
  const char* format = "%s memory that another thread %s, with nothing to order the two";
  Fault fault = fault_at(kRace, code, format, verb(ours), verb(theirs));
  const uint64_t library = launch.spec.library;
  fault.other = {other.thread - 1, {library + (other.site.code & ~kFlags), library + other.site.caller}};
  return located(fault, address);
}

__attribute__((noinline)) void refine(Region& region, int shift, void* code) {
  Cell* cells = static_cast<Cell*>(calloc(region.count(shift), sizeof(Cell)));
  if (!cells) raise_fault(fault_at(kNotEmulated, code, "an array too large to check for races in this much memory"));
  for (size_t each = 0; region.cells && each < region.count(shift); ++each) {
    cells[each] = region.cells[each >> (region.shift - shift)];
  }
  const bool is_first_use = !region.cells;
  free(region.cells);
  region.cells = cells;
  region.shift = shift;
  if (!is_first_use || region.space != kStaticShared) return;
  const bool is_too_static = (static_shared_bytes += region.size) > kStaticSharedLimit;
  if (is_too_static || static_shared_bytes + dynamic_shared_bytes > launch.spec.shared_limit) {
    const char* format = "it uses more than the %lu bytes of shared memory that a block has";
    raise_fault(fault_at(kBadLaunch, code, format, is_too_static ? kStaticSharedLimit : launch.spec.shared_limit));
  }
}

inline void check_load(Cell& cell, const Access& access, uintptr_t address, void* code) {
  if (!is_ordered(cell.store) && !is_excused(code, &cell.store)) {
    raise_fault(race(cell.store, kStore, kLoad, address, code));
  }
  if (!is_ordered_atomic(cell.atomic) && !is_excused(code, &cell.atomic)) {
    const uint32_t flags = cell.atomic.site.code;
    const bool is_right = flags & kSwapFlag || (flags & kExtremeFlag && is_guard(access.site.code));
    if (!is_right) raise_fault(race(cell.atomic, kAtomicUpdate, kLoad, address, code));
  }
  const bool replaces_first = is_ordered(cell.loads[0]);
  cell.loads[!replaces_first] = access;
}

// `is_first` is set for shared memory that nobody has written: a read that this races with was
// deferred as uninitialised, and a missing barrier is its cause.
inline void check_store(Cell& cell, Access access, Mode mode, bool is_first, uintptr_t address, size_t size, void* code) {
  const auto check = [&](const Access& other, Mode theirs) {
    if (is_ordered(other) || is_excused(code, &other)) return;
    if (mode != kStore || is_first) raise_fault(race(other, theirs, mode, address, code), is_first);
    if (racing_store.address) return;
    const char* bytes = reinterpret_cast<const char*>(address);
    racing_store.fault = race(other, theirs, mode, address, code);
    racing_store.address = bytes;
    racing_store.before.assign(bytes, bytes + size);
  };
  check(cell.store, kStore);
  for (const Access& load : cell.loads) {
    const bool is_just_before = load.thread == access.thread && load.tick == access.tick;
    if (mode == kAtomicExtreme && is_just_before && !is_guard(load.site.code)) guards.push_back(load.site.code);
  }
  for (const Access& load : cell.loads) {
    if (mode != kAtomicSwap && !(mode == kAtomicExtreme && is_guard(load.site.code))) check(load, kLoad);
  }
  if (mode == kStore) {
    if (!is_ordered_atomic(cell.atomic)) check(cell.atomic, kAtomicUpdate);
    cell.store = access;
  } else if (is_ordered(cell.atomic)) {
    access.site.code |= mode == kAtomicSwap ? kSwapFlag : mode == kAtomicExtreme ? kExtremeFlag : 0;
    cell.atomic = access;
  }
}

void check_cells(Region& region, uintptr_t address, size_t size, Mode mode, void* code) {
  Thread& thread = *launch.current;
  const uint64_t offset = address - region.begin;
  const int shift = std::min(region.shift, __builtin_ctzll(offset | size));
  if (!region.cells || shift < region.shift) refine(region, shift, code);
  void* caller = thread.frames[std::clamp(thread.depth, 1, kMaxFrames) - 1];
  const Access access{thread.id + 1, launch.tick, {within_library(code), within_library(caller)}};
  // In global memory, volatile is how kernels spell a flag: such a load may watch atomics, and a
  // store after a fence is one. Any other volatile access is a plain one.
  if (mode == kVolatileLoad && region.is_shared()) mode = kLoad;
  if (mode == kVolatileStore) mode = thread.has_fenced && !region.is_shared() ? kAtomicUpdate : kStore;
  if (mode == kVolatileLoad) thread.acquired = launch.tick;
  if (mode >= kStore) check_racing_store();
  bool is_blank = region.is_shared() && mode != kStore;
  Cell* const first = region.cells + (offset >> shift);
  for (Cell* cell = first; cell < first + (size >> shift); ++cell) {
    bool is_unwritten = false;
    if (region.is_shared()) {
      for (Access* each : {&cell->store, &cell->atomic, cell->loads, cell->loads + 1}) {
        if (!in_this_block(*each)) each->thread = 0;  // each block has its own
      }
      is_unwritten = !cell->store.thread && !cell->atomic.thread;
    }
    is_blank &= is_unwritten;
    if (mode == kLoad) {
      check_load(*cell, access, address, code);
    } else if (mode != kVolatileLoad) {
      check_store(*cell, access, mode, is_unwritten, address, size, code);
    } else if (!is_ordered(cell->store) && !is_excused(code, &cell->store)) {
      raise_fault(race(cell->store, kStore, mode, address, code));
    }
  }
  // A read that is written in part is let through: padding and unused lanes are copied too.
  if (is_blank && !deferred.kind && !is_excused(code)) {
    deferred = located(fault_at(kUninitialised, code, "%s shared memory that was never written", verb(mode)), address);
  }
}

inline void check_access(const void* pointer, size_t size, Mode mode, void* code) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
  Thread* thread = running();
  if (!thread || !size) return;
  refuse_uncorrected();
  if (launch.interrupted) raise_fault(fault_at(kInterrupted, code, "is interrupted"), true);
  if (index_countdown && !--index_countdown) raise_deferred();
  if (address - uintptr_t(thread->stack) < kStackSize) return;
  Region* region = region_at(address);
  if (!region || size > region->begin + region->size - address) out_of_bounds(address, size, mode, code);
  if (region->space == kUnchecked) return;
  ++thread->steps;
  ++thread->accesses;
  if (index_countdown && region->space == kStaticShared && region->size % indexed_length == 0) {
    deferred = {};  // a row of a shared array, used as if the array were flat
    index_countdown = 0;
  }
  if (region->space == kFreed) {
    raise_fault(located(fault_at(kOutOfBounds, code, "%s memory that was freed", verb(mode)), address));
  } else if (region->space != kConstArgument) {
    check_cells(*region, address, size, mode, code);
  } else if (mode >= kStore) {
    raise_fault(located(fault_at(kOutOfBounds, code, "writes through a pointer to const"), address));
  }
}

// After the last block: that no float or double in the results came from a missing lane.
void check_results() {
  for (const Region& region : regions) {
    if (shuffles.empty() || !region.cells || region.is_shared()) continue;
    for (uint64_t offset = 0; offset + 4 <= region.size; offset += 4) {
      const Cell& cell = region.cells[offset >> region.shift];
      if (!cell.store.thread && !cell.atomic.thread) continue;
      const void* address = reinterpret_cast<const void*>(region.begin + offset);
      const Shuffle* shuffle = shuffle_behind(address, 4);
      if (!shuffle && offset % 8 == 0 && offset + 8 <= region.size) shuffle = shuffle_behind(address, 8);
      if (shuffle) raise_fault(located(shuffle->fault, region.begin + offset));
    }
  }
}

}  // namespace
