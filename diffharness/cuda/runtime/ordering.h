// Whether an earlier access is ordered before what the current thread does now.
//
// Threads run one after another, so the order in which accesses happen proves nothing. Two accesses
// are ordered only if they are one thread's, or a barrier or a warp operation lies between them, or
// the first was followed by a fence and the second comes after a later atomic.
#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "state.h"

namespace {

struct Access {
  uint32_t thread;  // its ID plus 1, or 0 for no access
  uint32_t tick;
  Site site;
};

// The fences of one scope.
class Fences {
 public:
  void add(uint32_t id, uint32_t tick) {
    of_thread_[id].push_back(tick);
    of_block_[id / launch.block_size].emplace_back(tick, launch.barrier_tick);
  }

  // Whether a fence up to `acquired` followed this access: the thread's own, or one in its block
  // after a barrier.
  bool publish(uint32_t id, uint32_t tick, uint32_t acquired) const {
    if (of_thread_.empty()) return false;
    if (const auto own = of_thread_.find(id); own != of_thread_.end()) {
      const auto next = std::upper_bound(own->second.begin(), own->second.end(), tick);
      if (next != own->second.end() && *next <= acquired) return true;
    }
    const auto block = of_block_.find(id / launch.block_size);
    if (block == of_block_.end()) return false;
    const auto before = [=](const auto& fence) { return fence.second <= tick; };
    const auto next = std::partition_point(block->second.begin(), block->second.end(), before);
    return next != block->second.end() && next->first <= acquired;
  }

  bool precede(uint32_t id, uint32_t tick) const {
    const auto own = of_thread_.find(id);
    return own != of_thread_.end() && own->second.front() <= tick;
  }

 private:
  // The ticks of the fences; for a block, each with the tick of the barrier before it.
  std::unordered_map<uint32_t, std::vector<uint32_t>> of_thread_;
  std::unordered_map<uint32_t, std::vector<std::pair<uint32_t, uint32_t>>> of_block_;
} device_fences, block_fences;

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
    if (block_fences.publish(id, access.tick, thread.acquired)) return true;
  }
  return device_fences.publish(id, access.tick, thread.acquired);
}

// An atomic that follows a fence is the signal itself, so whoever has received it comes after it.
inline bool is_ordered_atomic(const Access& access) {
  if (is_ordered(access)) return true;
  return access.tick <= launch.current->acquired && device_fences.precede(access.thread - 1, access.tick);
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
