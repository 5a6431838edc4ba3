// CUB's reductions and scans for a warp and a block. Those for a block use their TempStorage and
// have no barrier at the end, as in CUB, so using the storage again without one is a race.
#pragma once

#include <cuda/functional>
#include <cuda/std/functional>

#include "lanes.h"

#define CUB_VERSION (CCCL_MAJOR_VERSION * 100000 + CCCL_MINOR_VERSION * 100 + CCCL_PATCH_VERSION)

namespace cub {

enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

template <class K, class V>
struct KeyValuePair {
  using Key = K;
  using Value = V;
  K key;
  V value;
  KeyValuePair() = default;
  KeyValuePair(const K& key, const V& value) : key(key), value(value) {}
};

#define DIFFHARNESS_FUNCTOR(name, value) \
  struct name { template <class Item> Item operator()(const Item& a, const Item& b) const { return value; } };
DIFFHARNESS_FUNCTOR(Sum, a + b)
DIFFHARNESS_FUNCTOR(Max, b > a ? b : a)
DIFFHARNESS_FUNCTOR(Min, b < a ? b : a)
DIFFHARNESS_FUNCTOR(ArgMax, b.value > a.value || (b.value == a.value && b.key < a.key) ? b : a)
DIFFHARNESS_FUNCTOR(ArgMin, b.value < a.value || (b.value == a.value && b.key < a.key) ? b : a)

// Room for items, with no constructor, as shared memory needs.
template <class Item, int kCount>
struct Slots {
  alignas(Item) char bytes[kCount * sizeof(Item)];
  Item& operator[](int index) { return reinterpret_cast<Item*>(bytes)[index]; }
};

template <class Item, int kCount, class Combine>
Item combined(const Item (&items)[kCount], Combine combine) {
  Item total = items[0];
  for (int each = 1; each < kCount; ++each) total = combine(total, items[each]);
  return total;
}

// The lanes of this thread's warp that a block of this size has.
template <int kThreads>
diffharness::Lanes own_warp() {
  if (blockDim.x * blockDim.y * blockDim.z < kThreads) diffharness_trap("the block is smaller than CUB was told");
  if (diffharness::block_rank() >= kThreads) diffharness_trap("the block is larger than CUB was told");
  return {~0u >> (32 - min(32, kThreads - int(diffharness::block_rank() & ~31)))};
}

template <class Item, int kWidth = 32, int = 0>
struct WarpReduce {
  struct TempStorage { char unused; };
  WarpReduce(TempStorage&) {}

  template <class Combine>
  Item Reduce(Item item, Combine combine, int valid = kWidth) {
    return diffharness::Lanes::run(kWidth).reduce(item, combine, valid);
  }
  Item Sum(Item item, int valid = kWidth) { return Reduce(item, cub::Sum(), valid); }
  Item Max(Item item, int valid = kWidth) { return Reduce(item, cub::Max(), valid); }
  Item Min(Item item, int valid = kWidth) { return Reduce(item, cub::Min(), valid); }
};

template <class Item, int kX, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int kY = 1, int kZ = 1, int = 0>
class BlockReduce {
  static constexpr int kThreads = kX * kY * kZ;

 public:
  struct TempStorage : Slots<Item, (kThreads + 31) / 32> {};
  BlockReduce(TempStorage& storage = own_storage()) : totals_(storage) {}

  // Only the first thread gets the whole. With `valid`, the block may end with its last valid warp.
  template <class Combine>
  Item Reduce(Item item, Combine combine, int valid = -1) {
    const int rank = diffharness::block_rank(), size = blockDim.x * blockDim.y * blockDim.z;
    const auto warp = valid < 0 ? own_warp<kThreads>() : diffharness::Lanes{~0u >> (32 - min(32, size - (rank & ~31)))};
    valid = valid < 0 ? kThreads : min(valid, kThreads);
    item = warp.reduce(item, combine, valid - (rank & ~31));
    if (rank % 32 == 0) totals_[rank / 32] = item;
    __syncthreads();
    for (int each = 1; rank == 0 && each * 32 < valid; ++each) item = combine(item, Item(totals_[each]));
    return item;
  }
  template <int kCount, class Combine>
  Item Reduce(Item (&items)[kCount], Combine combine) { return Reduce(combined(items, combine), combine); }
  Item Sum(Item item, int valid = -1) { return Reduce(item, cub::Sum(), valid); }
  template <int kCount> Item Sum(Item (&items)[kCount]) { return Reduce(items, cub::Sum()); }

 private:
  static TempStorage& own_storage() {
    __shared__ TempStorage storage;
    return storage;
  }
  TempStorage& totals_;
};

// The many forms of a scan, from the two that a warp or a block provides: `before`, which gives what
// all earlier threads have together, and `seed`, which calls a prefix callback.
template <class Item, class Group>
class Scans {
  template <class Result> using IfCallback = decltype(void(Item(std::declval<Result&>()(std::declval<Item>()))));
  template <class Result> using IfCombine = decltype(void(Item(std::declval<Result&>()(std::declval<Item>(), std::declval<Item>()))));

 public:
#define DIFFHARNESS_SCANS(Kind, is_inclusive)                                                              \
  template <class In, class Out, class Combine, class = IfCombine<Combine>>                                \
  void Kind##Scan(In&& in, Out& out, Combine combine) { scan<is_inclusive>(in, out, combine, nullptr); }    \
  template <class In, class Out, class Combine, class = IfCombine<Combine>>                                \
  void Kind##Scan(In&& in, Out& out, Combine combine, Item& total) {                                       \
    total = scan<is_inclusive>(in, out, combine, nullptr);                                                 \
  }                                                                                                        \
  template <class In, class Out, class Combine, class Callback, class = IfCallback<Callback>>              \
  void Kind##Scan(In&& in, Out& out, Combine combine, Callback& callback) {                                \
    scan<is_inclusive>(in, out, combine, [&](Item total) { return group().seed(callback, total); });       \
  }                                                                                                        \
  template <class In, class Out, class Combine, class = IfCombine<Combine>>                                \
  void Kind##Scan(In&& in, Out& out, Item first, Combine combine) {                                        \
    scan<is_inclusive>(in, out, combine, [=](Item) { return first; });                                     \
  }                                                                                                        \
  template <class In, class Out, class Combine, class = IfCombine<Combine>>                                \
  void Kind##Scan(In&& in, Out& out, Item first, Combine combine, Item& total) {                           \
    total = scan<is_inclusive>(in, out, combine, [=](Item) { return first; });                             \
  }                                                                                                        \
  template <class In, class Out> void Kind##Sum(In&& in, Out& out) { Kind##Scan(in, out, Item{}, Sum()); } \
  template <class In, class Out>                                                                           \
  void Kind##Sum(In&& in, Out& out, Item& total) { Kind##Scan(in, out, Item{}, Sum(), total); }            \
  template <class In, class Out, class Callback, class = IfCallback<Callback>>                             \
  void Kind##Sum(In&& in, Out& out, Callback& callback) { Kind##Scan(in, out, Sum(), callback); }
  DIFFHARNESS_SCANS(Inclusive, true)
  DIFFHARNESS_SCANS(Exclusive, false)

 private:
  Group& group() { return *static_cast<Group*>(this); }

  template <bool kInclusive, class Combine, class Seed>
  Item scan(Item item, Item& result, Combine combine, Seed seed) {
    Item items[] = {item};
    const Item total = scan<kInclusive>(items, items, combine, seed);
    result = items[0];
    return total;
  }

  // Without a seed, the first exclusive result is undefined: here it has all bits set.
  template <bool kInclusive, int kCount, class Combine, class Seed>
  Item scan(const Item (&items)[kCount], Item (&results)[kCount], Combine combine, Seed seed) {
    Item running = items[0], total = items[0];
    bool has_started = group().before(combined(items, combine), combine, running, total);
    if constexpr (!std::is_null_pointer_v<Seed>) {
      const Item first = seed(total);
      running = has_started ? combine(first, running) : first;
      has_started = true;
    }
    if (!has_started) __builtin_memset(static_cast<void*>(&running), 0xff, sizeof(Item));
    for (int each = 0; each < kCount; ++each, has_started = true) {
      const Item next = has_started ? combine(running, items[each]) : items[each];
      results[each] = kInclusive ? next : running;
      running = next;
    }
    return total;
  }
};

template <class Item, int kWidth = 32, int = 0>
struct WarpScan : Scans<Item, WarpScan<Item, kWidth>> {
  struct TempStorage { char unused; };
  WarpScan(TempStorage&) {}
  Item Broadcast(Item item, unsigned source) { return diffharness::Lanes::run(kWidth).from(source, item); }

  template <class Combine>
  bool before(Item item, Combine combine, Item& result, Item& total) {
    const auto lanes = diffharness::Lanes::run(kWidth);
    item = lanes.scan(item, combine);
    result = lanes.from(lanes.rank() - 1, item);
    total = lanes.from(kWidth - 1, item);
    return lanes.rank() > 0;
  }
};

template <class Item, int kX, BlockScanAlgorithm kAlgorithm = BLOCK_SCAN_RAKING, int kY = 1, int kZ = 1, int = 0>
class BlockScan : public Scans<Item, BlockScan<Item, kX, kAlgorithm, kY, kZ>> {
  static constexpr int kThreads = kX * kY * kZ, kWarps = (kThreads + 31) / 32;

 public:
  struct TempStorage : Slots<Item, kWarps + 1> {};
  BlockScan(TempStorage& storage = own_storage()) : totals_(storage) {}

  template <class Combine>
  bool before(Item item, Combine combine, Item& result, Item& total) {
    const auto lanes = own_warp<kThreads>();
    const int warp = diffharness::block_rank() / 32;
    item = lanes.scan(item, combine);
    result = lanes.from(lanes.rank() - 1, item);
    if (lanes.rank() == lanes.count() - 1) totals_[warp] = item;
    __syncthreads();
    total = totals_[0];
    for (int each = 1; each < kWarps; ++each) {
      if (each == warp) result = lanes.rank() ? combine(total, result) : total;
      total = combine(total, Item(totals_[each]));
    }
    return diffharness::block_rank() > 0;
  }

  // The first warp calls it, and the first thread's answer counts.
  template <class Callback>
  Item seed(Callback& callback, Item total) {
    if (diffharness::block_rank() < 32) total = callback(total);
    if (diffharness::block_rank() == 0) totals_[kWarps] = total;
    __syncthreads();
    return totals_[kWarps];
  }

 private:
  static TempStorage& own_storage() {
    __shared__ TempStorage storage;
    return storage;
  }
  TempStorage& totals_;
};

}  // namespace cub
