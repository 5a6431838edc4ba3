// Runs a block: each thread in turn until it waits, then the warp operations and the barrier.
#pragma once

#include "fibers.h"
#include "memory.h"
#include "ordering.h"

namespace {

// What the last barrier returns.
int agreed_at_barrier, arrived_at_barrier;

// A thread of this block that ran to the kernel's end. One that returns early is no longer live,
// but this one has gone past any barrier that others still come to.
const Thread* finished;

void before_switch() {
  if (launch.interrupted) raise_fault(fault_at(kInterrupted, nullptr, "is interrupted"), true);
  refuse_uncorrected();
  check_racing_store();
  if (index_countdown) raise_deferred();
}

void run_thread() {
  launch.spec.entry(launch.spec.arguments);
  before_switch();
  if (!finished && launch.current->steps != launch.current->steps_at_return) finished = launch.current;
  launch.current->state = Thread::kExited;
  _longjmp(scheduler, 1);
}

void wait_as(Thread::State state, void* code) {
  before_switch();
  ++launch.current->steps;
  launch.current->state = state;
  launch.current->waits_at = code;
  suspend();
}

bool at_same_place(const Thread& a, const Thread& b) {
  return a.state == b.state && a.waits_at == b.waits_at && a.path == b.path;
}

// Completes the warp operation of this lane if all that it waits for have arrived.
bool complete_operation(Thread* warp, int size, const Thread& first) {
  Thread* members[kWarp];
  diffharness::Exchange result{};
  int count = 0;
  for (int lane = 0; lane < size; ++lane) {
    Thread& other = warp[lane];
    if (!(first.mask >> lane & 1) || other.state == Thread::kExited) continue;
    if (other.state != first.state || other.mask != first.mask) return false;
    if (other.operation != first.operation && strcmp(other.operation, first.operation)) return false;
    result.values[lane] = other.value;
    result.lanes |= 1u << lane;
    members[count++] = &other;
  }
  order(members, count, first.mask);
  for (int each = 0; each < count; ++each) {
    *members[each]->exchange = result;
    members[each]->state = Thread::kRunnable;
  }
  return true;
}

// The lanes that ask for the active mask at one place are the active ones.
void complete_active_mask(Thread* warp, int size, const Thread& first) {
  unsigned lanes = 0;
  for (int lane = 0; lane < size; ++lane) lanes |= unsigned(at_same_place(warp[lane], first)) << lane;
  for (int lane = 0; lane < size; ++lane) {
    if (lanes >> lane & 1) {
      warp[lane].mask = lanes;
      warp[lane].state = Thread::kRunnable;
    }
  }
}

void run_warp(Thread* warp, int size) {
  for (bool progress = true; progress;) {
    progress = false;
    for (Thread* thread = warp; thread < warp + size; ++thread) {
      if (thread->state == Thread::kNew || thread->state == Thread::kRunnable) switch_to(*thread);
    }
    for (Thread* thread = warp; thread < warp + size; ++thread) {
      if (thread->state == Thread::kAtWarpOperation) progress |= complete_operation(warp, size, *thread);
    }
    for (Thread* thread = warp; !progress && thread < warp + size; ++thread) {
      if (thread->state == Thread::kAtActiveMask) {
        complete_active_mask(warp, size, *thread);
        progress = true;
      }
    }
  }
}

[[noreturn]] void stuck(Thread& thread, const Thread* other, const char* what) {
  launch.current = &thread;
  const char* format = "waits at %s, which not all live threads reach";
  Fault fault = fault_at(kBarrier, thread.waits_at, format, what);
  if (other) fault.other = place_of(*other, other->waits_at);
  raise_fault(fault);
}

// Lets the block through its barrier. False if all threads have exited.
bool pass_barrier() {
  Thread* waiting[1024];
  int count = 0;
  for (Thread* thread = launch.threads; thread < launch.threads + launch.block_size; ++thread) {
    if (thread->state == Thread::kAtWarpOperation) stuck(*thread, nullptr, thread->operation);
    if (thread->state == Thread::kAtBarrier) waiting[count++] = thread;
  }
  for (int each = 1; each < count; ++each) {
    if (!at_same_place(*waiting[0], *waiting[each])) {
      deferred = {};  // whatever else went wrong follows from this
      stuck(*waiting[0], waiting[each], "__syncthreads");
    }
  }
  if (!count) return false;
  if (finished) {
    Fault fault = fault_at(kBarrier, nullptr, "goes past a barrier that other threads wait at");
    fault.other = fault.place = place_of(*waiting[0], waiting[0]->waits_at);
    fault.place.thread = finished->id;
    raise_fault(fault, true);
  }
  order(waiting, count, 0);
  agreed_at_barrier = 0;
  arrived_at_barrier = count;
  for (int each = 0; each < count; ++each) {
    agreed_at_barrier += waiting[each]->value != 0;
    waiting[each]->state = Thread::kRunnable;
  }
  return true;
}

void run_block() {
  finished = nullptr;
  launch.barrier_tick = ++launch.tick;
  for (uint32_t each = 0; each < launch.block_size; ++each) {
    Thread& thread = launch.threads[each];
    thread.state = Thread::kNew;
    thread.id = launch.first_thread + each;
    thread.depth = thread.path = thread.acquired = thread.steps_at_return = thread.has_fenced = 0;
    thread.steps = 1;
    thread.polled = {};
  }
  do {
    for (uint32_t first = 0; first < launch.block_size; first += kWarp) {
      run_warp(launch.threads + first, std::min<int>(kWarp, launch.block_size - first));
    }
  } while (pass_barrier());
  raise_deferred();
}

}  // namespace
