// Cooperative groups within a block. A barrier across the grid is refused.
#pragma once

#include "lanes.h"

namespace cooperative_groups {

// A block, or some lanes of a warp.
class thread_group {
 public:
  explicit thread_group(unsigned mask = 0) : lanes{mask} {}
  void sync() const { lanes.mask ? __syncwarp(lanes.mask) : __syncthreads(); }
  unsigned thread_rank() const { return lanes.mask ? lanes.rank() : diffharness::block_rank(); }
  unsigned num_threads() const { return lanes.mask ? lanes.count() : blockDim.x * blockDim.y * blockDim.z; }
  unsigned size() const { return num_threads(); }

  diffharness::Lanes lanes;
};

struct thread_block : thread_group {
  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return diffharness::block_rank(); }
  static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
  static unsigned size() { return num_threads(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }
};

struct grid_group {
  static bool is_valid() { return false; }
  static void sync() { diffharness_refuse("a barrier across the grid"); }
  static unsigned long long block_rank() { return blockIdx.x + gridDim.x * (blockIdx.y + 1ull * gridDim.y * blockIdx.z); }
  static unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
  static unsigned long long thread_rank() { return block_rank() * thread_block::size() + thread_block::thread_rank(); }
  static unsigned long long num_threads() { return num_blocks() * thread_block::size(); }
  static unsigned long long size() { return num_threads(); }
  static dim3 block_index() { return blockIdx; }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
};

class coalesced_group : public thread_group {
 public:
  coalesced_group(unsigned mask, unsigned rank, unsigned count) : thread_group(mask), rank_(rank), count_(count) {}
  unsigned meta_group_rank() const { return rank_; }
  unsigned meta_group_size() const { return count_; }

  template <class Value> Value shfl(Value value, unsigned source) const { return lanes.from(source % size(), value); }
  template <class Value> Value shfl_up(Value value, int by) const { return lanes.from(lanes.rank() - by, value); }
  template <class Value> Value shfl_down(Value value, int by) const { return lanes.from(lanes.rank() + by, value); }
  int any(int predicate) const { return __any_sync(lanes.mask, predicate); }
  int all(int predicate) const { return __all_sync(lanes.mask, predicate); }
  unsigned ballot(int predicate) const { return by_rank(__ballot_sync(lanes.mask, predicate)); }
  template <class Value> unsigned match_any(Value value) const { return by_rank(__match_any_sync(lanes.mask, value)); }
  template <class Value> unsigned match_all(Value value, int& predicate) const {
    return by_rank(__match_all_sync(lanes.mask, value, &predicate));
  }

 private:
  unsigned by_rank(unsigned by_lane) const {
    unsigned result = 0;
    for (int lane = 0, rank = 0; lane < 32; ++lane) {
      if (lanes.mask >> lane & 1) result |= (by_lane >> lane & 1) << rank++;
    }
    return result;
  }

  unsigned rank_, count_;
};

// The tile of `width` that this thread is in.
inline coalesced_group tiled_partition(const thread_group& parent, unsigned width) {
  if (width > 32) diffharness_refuse("a tile of more than 32 threads");
  if (!width || width & (width - 1)) diffharness_trap("the size of a tile must be a power of two");
  const unsigned tile = parent.thread_rank() / width;
  unsigned mask = parent.lanes.mask ? 0 : diffharness::Lanes::run(width).mask;
  for (unsigned lane = 0, rank = 0; lane < 32; ++lane) {
    if (parent.lanes.mask >> lane & 1) mask |= unsigned(rank++ / width == tile) << lane;
  }
  return {mask, tile, (parent.size() + width - 1) / width};
}

template <unsigned kWidth, class Parent = void>
struct thread_block_tile : coalesced_group {
  explicit thread_block_tile(const coalesced_group& group) : coalesced_group(group) {}
  template <class Other> thread_block_tile(const thread_block_tile<kWidth, Other>& tile) : coalesced_group(tile) {}
  static constexpr unsigned num_threads() { return kWidth; }
  static constexpr unsigned size() { return kWidth; }
  template <class Value> Value shfl_xor(Value value, unsigned flip) const { return lanes.from(lanes.rank() ^ flip, value); }
};

template <unsigned kWidth, class Parent>
thread_block_tile<kWidth, Parent> tiled_partition(const Parent& parent) {
  return thread_block_tile<kWidth, Parent>(tiled_partition(parent, kWidth));
}

inline thread_block this_thread_block() { return {}; }
inline grid_group this_grid() { return {}; }
inline thread_block_tile<1> this_thread() { return tiled_partition<1>(this_thread_block()); }
inline coalesced_group coalesced_threads() { return {__activemask(), 0, 1}; }

inline coalesced_group binary_partition(const coalesced_group& parent, bool side) {
  return {__match_any_sync(parent.lanes.mask, int(side)), side, 2};
}

template <class Group> void sync(const Group& group) { group.sync(); }
template <class Group> auto thread_rank(const Group& group) { return group.thread_rank(); }
template <class Group> auto group_size(const Group& group) { return group.size(); }

#define DIFFHARNESS_COMBINE(name, value) \
  template <class Value> struct name { Value operator()(Value a, Value b) const { return value; } };
DIFFHARNESS_COMBINE(plus, a + b)
DIFFHARNESS_COMBINE(less, b < a ? b : a)
DIFFHARNESS_COMBINE(greater, a < b ? b : a)
DIFFHARNESS_COMBINE(bit_and, a & b)
DIFFHARNESS_COMBINE(bit_or, a | b)
DIFFHARNESS_COMBINE(bit_xor, a ^ b)

template <class Value, class Combine>
auto reduce(const coalesced_group& group, Value value, Combine combine) {
  const decltype(combine(value, value)) own = value;
  return group.lanes.from(0, group.lanes.reduce(own, combine, 32));
}

template <class Value, class Combine = plus<Value>>
auto inclusive_scan(const coalesced_group& group, Value value, Combine combine = {}) {
  return group.lanes.scan(decltype(combine(value, value))(value), combine);
}

template <class Value, class Combine = plus<Value>>
auto exclusive_scan(const coalesced_group& group, Value value, Combine combine = {}) {
  const auto before = group.shfl_up(inclusive_scan(group, value, combine), 1);
  return group.thread_rank() ? before : decltype(before){};
}

}  // namespace cooperative_groups
