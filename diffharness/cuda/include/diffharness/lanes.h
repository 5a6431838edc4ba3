// Some lanes of a warp, with the shuffles, reductions and scans that groups.h and cub.h are made of.
#pragma once

namespace diffharness {

inline unsigned block_rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }

struct Lanes {
  unsigned mask;

  // The run of `width` lanes that this thread is in.
  static Lanes run(unsigned width) { return {~0u >> (32 - width) << lane() / width * width}; }

  int count() const { return __popc(mask); }
  int rank() const { return __popc(mask & ((1u << lane()) - 1)); }

  // The value of the member with this rank, or this thread's own if there is none.
  template <class Value>
  Value from(int source, Value value) const {
    unsigned rest = mask;
    for (int skipped = 0; skipped < source; ++skipped) rest &= rest - 1;
    const int their_lane = source >= 0 && rest ? __ffs(rest) - 1 : lane();
    if constexpr (std::is_floating_point_v<Value>) return __shfl_sync(mask, value, their_lane);
    unsigned words[(sizeof(Value) + 3) / 4] = {};
    __builtin_memcpy(words, &value, sizeof(Value));
    for (unsigned& word : words) word = __shfl_sync(mask, word, their_lane);
    __builtin_memcpy(static_cast<void*>(&value), words, sizeof(Value));
    return value;
  }

  // Of the first `valid` members. Only the first member gets the whole.
  template <class Value, class Combine>
  Value reduce(Value value, Combine combine, int valid) const {
    for (int step = 1; step < count(); step *= 2) {
      const Value other = from(rank() + step, value);
      if (rank() + step < min(valid, count())) value = combine(value, other);
    }
    return value;
  }

  // Inclusive.
  template <class Value, class Combine>
  Value scan(Value value, Combine combine) const {
    for (int step = 1; step < count(); step *= 2) {
      const Value other = from(rank() - step, value);
      if (rank() >= step) value = combine(other, value);
    }
    return value;
  }
};

}  // namespace diffharness
