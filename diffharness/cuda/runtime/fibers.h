// A stack for each thread that is under way. A thread that never waits gives its stack straight
// back, so most kernels use one.
//
// ucontext is portable but makes a system call at each switch, so it only starts a fiber.
#pragma once

#include <sys/mman.h>
#include <ucontext.h>

#include <vector>

#include "state.h"

namespace {

// A GPU thread has at most 512 KiB of local memory; the rest is for the hooks.
constexpr size_t kStackSize = 640 << 10;
constexpr size_t kStackGuard = 64 << 10;

struct Fiber {
  jmp_buf start, resume;
  char* stack;
};

jmp_buf scheduler;
std::vector<Fiber*> all_fibers, idle_fibers;
Fiber* new_fiber;

[[noreturn]] void run_thread();

// This frame is never left, so `start` stays valid even after a fault abandons the fiber.
void fiber_main() {
  if (!_setjmp(new_fiber->start)) _longjmp(scheduler, 1);
  run_thread();
}

void add_fiber() {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* memory = mmap(nullptr, kStackGuard + kStackSize, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED) raise_fault(fault_at(kNotEmulated, nullptr, "more stacks than fit in memory"));
  mprotect(memory, kStackGuard, PROT_NONE);
  new_fiber = new Fiber;
  new_fiber->stack = static_cast<char*>(memory) + kStackGuard;
  all_fibers.push_back(new_fiber);
  idle_fibers.push_back(new_fiber);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {new_fiber->stack, 0, kStackSize};
  context.uc_link = nullptr;
  makecontext(&context, fiber_main, 0);
  if (!_setjmp(scheduler)) setcontext(&context);
}

// Runs a thread until it waits or exits.
void switch_to(Thread& thread) {
  launch.current = &thread;
  threadIdx = thread.index;
  const bool is_new = thread.state == Thread::kNew;
  if (is_new) {
    if (idle_fibers.empty()) add_fiber();
    thread.fiber = idle_fibers.back();
    thread.stack = thread.fiber->stack;
    idle_fibers.pop_back();
  }
  thread.state = Thread::kRunnable;
  if (!_setjmp(scheduler)) _longjmp(is_new ? thread.fiber->start : thread.fiber->resume, 1);
  if (launch.current->state == Thread::kExited) idle_fibers.push_back(launch.current->fiber);
}

void suspend() {
  if (!_setjmp(launch.current->fiber->resume)) _longjmp(scheduler, 1);
}

}  // namespace
