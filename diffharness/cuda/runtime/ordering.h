// Whether an earlier access is ordered before what the current thread does now.
//
// Threads run one after another, so the order in which accesses happen proves nothing. Two accesses
// are ordered only if they are one thread's, or a barrier or a warp operation lies between them, or
// the first was followed by a fence and the second comes after a later atomic.
#pragma once

#include <algorithm>
#include <unordered_map>

#include "state.h"

namespace {

struct Access {
  uint32_t thread;  // its ID plus 1, or 0 for no access
  uint32_t tick;
  Site site;
};

// The ticks of the fences of each thread. For each block: those ticks, each with the barrier before it.
std::unordered_map<uint32_t, std::vector<uint32_t>> thread_fences;
std::unordered_map<uint32_t, std::vector<std::pair<uint32_t, uint32_t>>> block_fences;

void fence() {
  const uint32_t id = launch.current->id, tick = ++launch.tick;
  thread_fences[id].push_back(tick);
  block_fences[id / launch.block_size].emplace_back(tick, launch.barrier_tick);
}

bool was_published(uint32_t id, uint32_t tick, uint32_t acquired) {
  if (const auto own = thread_fences.find(id); own != thread_fences.end()) {
    const auto next = std::upper_bound(own->second.begin(), own->second.end(), tick);
    if (next != own->second.end() && *next <= acquired) return true;
  }
  const auto block = block_fences.find(id / launch.block_size);
  if (block == block_fences.end()) return false;
  const auto before = [=](const auto& fence) { return fence.second <= tick; };
  const auto next = std::partition_point(block->second.begin(), block->second.end(), before);
  return next != block->second.end() && next->first <= acquired;
}

inline bool in_this_block(const Access& access) {
  return access.thread && access.thread - 1 - launch.first_thread < launch.block_size;
}

inline bool is_ordered(const Access& access) {
  const Thread& thread = *launch.current;
  const uint32_t id = access.thread - 1;
  if (!access.thread || id == thread.id) return true;
  if (in_this_block(access)) {
    const uint32_t theirs = id - launch.first_thread, ours = thread.id - launch.first_thread;
    if (access.tick < launch.barrier_tick) return true;
    if (theirs / kWarp == ours / kWarp && access.tick < thread.synced[theirs % kWarp]) return true;
  }
  return !thread_fences.empty() && was_published(id, access.tick, thread.acquired);
}

// These threads have met, so each now knows what any of them knew. `lanes` is 0 for a whole block.
void order(Thread* const* threads, int count, unsigned lanes) {
  uint32_t synced[kWarp] = {}, acquired = 0;
  const uint32_t tick = ++launch.tick;
  for (int each = 0; each < count; ++each) {
    acquired = std::max(acquired, threads[each]->acquired);
    for (int lane = 0; lanes && ~lanes && lane < kWarp; ++lane) {
      synced[lane] = std::max(synced[lane], threads[each]->synced[lane]);
    }
  }
  for (int lane = 0; lane < kWarp; ++lane) {
    if (lanes >> lane & 1) synced[lane] = tick;
  }
  for (int each = 0; each < count; ++each) {
    threads[each]->acquired = acquired;
    if (lanes) std::copy_n(synced, kWarp, threads[each]->synced);
  }
  if (!lanes) launch.barrier_tick = tick;
}

}  // namespace
