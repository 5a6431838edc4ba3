// Barriers, shuffles and votes.
#pragma once

namespace diffharness {

struct Count { int agreed, arrived; };

inline Count barrier(int predicate) {
  Count count;
  diffharness_barrier(predicate, &count.agreed, &count.arrived);
  return count;
}

inline int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

template <class T>
Exchange exchange(const char* operation, unsigned mask, T value) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  Exchange result;
  diffharness_exchange(operation, mask, bits, &result);
  return result;
}

// A lane that takes no part gives an undefined value: a NaN that can be traced, or all bits set.
template <class T>
T value_of(const char* operation, const Exchange& exchange, int source) {
  if constexpr (std::is_floating_point_v<T>) {
    if (!(exchange.lanes >> source & 1)) return bits<float>(diffharness_missing_lane(operation));
  }
  const unsigned long long bits = exchange.lanes >> source & 1 ? exchange.values[source] : ~0ull;
  T value;
  __builtin_memcpy(static_cast<void*>(&value), &bits, sizeof(T));
  return value;
}

// The first lane of this lane's group of `width`.
inline int group(int width) {
  if (width < 1 || width > 32 || (width & (width - 1))) {
    diffharness_trap("the width of a shuffle must be a power of two, up to 32");
  }
  return lane() & -width;
}

template <class Test>
unsigned lanes_where(const Exchange& exchange, Test test) {
  unsigned lanes = 0;
  for (int each = 0; each < 32; ++each) {
    if ((exchange.lanes >> each & 1) && test(each)) lanes |= 1u << each;
  }
  return lanes;
}

struct Vote { unsigned agreed, lanes; };

inline Vote vote(const char* operation, unsigned mask, int predicate) {
  const Exchange votes = exchange(operation, mask, predicate);
  return {lanes_where(votes, [&](int each) { return votes.values[each] != 0; }), votes.lanes};
}

template <class T>
Vote match(const char* operation, unsigned mask, T value) {
  const Exchange all = exchange(operation, mask, value);
  return {lanes_where(all, [&](int each) { return all.values[each] == all.values[lane()]; }), all.lanes};
}

template <class T, class Combine>
T reduce(const char* operation, unsigned mask, T value, Combine combine) {
  const Exchange all = exchange(operation, mask, value);
  for (int each = 0; each < 32; ++each) {
    if ((all.lanes >> each & 1) && each != lane()) value = combine(value, value_of<T>(operation, all, each));
  }
  return value;
}

}  // namespace diffharness

inline void __syncthreads() { diffharness::barrier(0); }
inline int __syncthreads_count(int predicate) { return diffharness::barrier(predicate).agreed; }
inline int __syncthreads_or(int predicate) { return diffharness::barrier(predicate).agreed > 0; }
inline int __syncthreads_and(int predicate) {
  const diffharness::Count count = diffharness::barrier(predicate);
  return count.agreed == count.arrived;
}

inline void __syncwarp(unsigned mask = ~0u) { diffharness::exchange("__syncwarp", mask, 0); }
inline unsigned __activemask() { return diffharness_active_lanes(); }

// Only the types that CUDA has get an overload, so a narrower integer is promoted to int.
#define DIFFHARNESS_SHUFFLE(name, T, Argument, source, in_range)                    \
  inline T name(unsigned mask, T value, Argument argument, int width = 32) {        \
    const int lane = diffharness::lane(), first = diffharness::group(width);        \
    const int from = source;                                                        \
    const auto all = diffharness::exchange(#name, mask, value);                     \
    return diffharness::value_of<T>(#name, all, in_range ? from : lane);            \
  }
#define DIFFHARNESS_SHUFFLES(T)                                                                        \
  DIFFHARNESS_SHUFFLE(__shfl_sync, T, int, first + (argument & (width - 1)), true)                     \
  DIFFHARNESS_SHUFFLE(__shfl_up_sync, T, unsigned, lane - int(argument & 31), from >= first)           \
  DIFFHARNESS_SHUFFLE(__shfl_down_sync, T, unsigned, lane + int(argument & 31), from < first + width)  \
  DIFFHARNESS_SHUFFLE(__shfl_xor_sync, T, int, lane ^ (argument & 31), from < first + width)
#define DIFFHARNESS_SHUFFLES_AND_MATCHES(T)                                         \
  DIFFHARNESS_SHUFFLES(T)                                                           \
  inline unsigned __match_any_sync(unsigned mask, T value) {                        \
    return diffharness::match("__match_any_sync", mask, value).agreed;              \
  }                                                                                 \
  inline unsigned __match_all_sync(unsigned mask, T value, int* predicate) {        \
    const auto match = diffharness::match("__match_all_sync", mask, value);         \
    *predicate = match.agreed == match.lanes;                                       \
    return *predicate ? mask : 0;                                                   \
  }
DIFFHARNESS_SHUFFLES_AND_MATCHES(int)
DIFFHARNESS_SHUFFLES_AND_MATCHES(unsigned)
DIFFHARNESS_SHUFFLES_AND_MATCHES(long)
DIFFHARNESS_SHUFFLES_AND_MATCHES(unsigned long)
DIFFHARNESS_SHUFFLES_AND_MATCHES(long long)
DIFFHARNESS_SHUFFLES_AND_MATCHES(unsigned long long)
DIFFHARNESS_SHUFFLES_AND_MATCHES(float)
DIFFHARNESS_SHUFFLES_AND_MATCHES(double)
DIFFHARNESS_SHUFFLES(__half)
DIFFHARNESS_SHUFFLES(__half2)
DIFFHARNESS_SHUFFLES(__nv_bfloat16)
DIFFHARNESS_SHUFFLES(__nv_bfloat162)

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return diffharness::vote("__ballot_sync", mask, predicate).agreed;
}
inline int __any_sync(unsigned mask, int predicate) {
  return diffharness::vote("__any_sync", mask, predicate).agreed != 0;
}
inline int __all_sync(unsigned mask, int predicate) {
  const auto vote = diffharness::vote("__all_sync", mask, predicate);
  return vote.agreed == vote.lanes;
}
inline int __uni_sync(unsigned mask, int predicate) {
  const auto vote = diffharness::vote("__uni_sync", mask, predicate);
  return vote.agreed == 0 || vote.agreed == vote.lanes;
}

#define DIFFHARNESS_REDUCE(name, T, combined)                                          \
  inline T name(unsigned mask, T value) {                                              \
    return diffharness::reduce(#name, mask, value, [](T a, T b) { return combined; }); \
  }
DIFFHARNESS_REDUCE(__reduce_add_sync, int, a + b)
DIFFHARNESS_REDUCE(__reduce_min_sync, int, min(a, b))
DIFFHARNESS_REDUCE(__reduce_max_sync, int, max(a, b))
DIFFHARNESS_REDUCE(__reduce_add_sync, unsigned, a + b)
DIFFHARNESS_REDUCE(__reduce_min_sync, unsigned, min(a, b))
DIFFHARNESS_REDUCE(__reduce_max_sync, unsigned, max(a, b))
DIFFHARNESS_REDUCE(__reduce_and_sync, unsigned, a & b)
DIFFHARNESS_REDUCE(__reduce_or_sync, unsigned, a | b)
DIFFHARNESS_REDUCE(__reduce_xor_sync, unsigned, a ^ b)
