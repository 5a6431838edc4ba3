// Values that C++ or CUDA leave undefined: a cast out of range, a shift by too much, and a shuffle
// from a lane that takes no part.
#pragma once

#include <cmath>
#include <cstring>
#include <vector>

#include "state.h"

namespace {

// The sanitizer calls its hook just before a cast or shift on which this processor and a GPU differ.
// The hook leaves the GPU's result here, and the code that assembly.py puts around the instruction
// takes it. One that is still here at the next check was not taken, and the launch is refused.
struct Correction {
  enum : uint64_t { kNone, kShift, kCast } kind;
  uint64_t result;
  uint64_t marker;  // tells the instruction from others: a shift's count, or the uncorrected result
};

Correction* correction;
Fault uncorrected;

inline void refuse_uncorrected() {
  if (correction->kind) raise_fault(uncorrected);
}

void correct(Correction wanted, bool is_possible, const char* what, void* code) {
  refuse_uncorrected();
  uncorrected = fault_at(kNotEmulated, code, "%s", what);
  if (!is_possible) raise_fault(uncorrected);
  *correction = wanted;
}

// A GPU saturates. NaN gives 0 from a float to 32 bits, and else the top bit alone.
Correction cast_of(double x, int from_bits, int bits, bool is_signed) {
  const uint64_t top = 1ull << (bits - 1), highest = is_signed ? top - 1 : 2 * top - 1;
  uint64_t result = x > 0 ? highest : is_signed ? top : 0;
  if (std::isnan(x)) result = from_bits == 32 && bits == 32 ? 0 : top;
  if (is_signed) return {Correction::kCast, result, top};
  // An unsigned cast is a signed one to 64 bits, with 2^63 taken off before and added after.
  if (bits == 64 && x > 0) result ^= top;
  return {Correction::kCast, result, std::fabs(x) < 0x1p63 ? uint64_t(int64_t(x)) : 1ull << 63};
}

// A float from a missing lane is a NaN whose payload numbers the shuffle. Arithmetic keeps that.
constexpr uint32_t kMissingLane = 0x7fd5a500;
struct Shuffle { void* code; uint64_t path; Fault fault; };
std::vector<Shuffle> shuffles;

uint32_t missing_lane(const char* operation, void* code) {
  size_t index = 0;
  while (index < shuffles.size() && (shuffles[index].code != code || shuffles[index].path != launch.current->path)) ++index;
  if (index > 255) return ~0u;
  if (index == shuffles.size()) {
    const char* format = "gets a value from %s with a lane that takes no part, and it reaches the output";
    shuffles.push_back({code, launch.current->path, fault_at(kUninitialised, code, format, operation)});
  }
  return kMissingLane | index;
}

// The shuffle behind the float or double at this address, if any.
const Shuffle* shuffle_behind(const void* address, size_t size) {
  uint64_t bits = 0;
  memcpy(&bits, address, size);
  if (size == 8) bits = (bits >> 52 & 0x7ff) == 0x7ff ? 0x7f800000 | (bits >> 29 & 0x7fffff) : 0;
  const bool is_one = (bits & 0x7fffff00) == kMissingLane && (bits & 255) < shuffles.size();
  return is_one ? &shuffles[bits & 255] : nullptr;
}

}  // namespace
