// CUDA's arithmetic on the two halves or the four bytes of a word.
#pragma once

namespace diffharness {

template <class Part, class Operation>
unsigned each_part(unsigned a, unsigned b, Operation operation) {
  unsigned result = 0;
  for (unsigned shift = 0; shift < 32; shift += 8 * sizeof(Part)) {
    result |= unsigned(std::make_unsigned_t<Part>(operation(Part(a >> shift), Part(b >> shift)))) << shift;
  }
  return result;
}

template <class Part>
int clamped(int x) {
  const int lowest = std::is_signed_v<Part> ? -(1 << (8 * sizeof(Part) - 1)) : 0;
  return min(max(x, lowest), lowest + (1 << 8 * sizeof(Part)) - 1);
}

}  // namespace diffharness

#define DIFFHARNESS_PARTS(name, Type, value)                                    \
  inline unsigned name(unsigned x, unsigned y) {                                \
    using Part = Type;                                                          \
    return diffharness::each_part<Part>(x, y, [](int a, int b) { return value; }); \
  }
#define DIFFHARNESS_PACKED(name, sign, value) \
  DIFFHARNESS_PARTS(name##2, sign short, value) DIFFHARNESS_PARTS(name##4, sign char, value)
#define DIFFHARNESS_BOTH_SIGNS(name, rest, value) \
  DIFFHARNESS_PACKED(name##s##rest, signed, value) DIFFHARNESS_PACKED(name##u##rest, unsigned, value)

DIFFHARNESS_PACKED(__vadd, unsigned, a + b)
DIFFHARNESS_PACKED(__vsub, unsigned, a - b)
DIFFHARNESS_PACKED(__vcmpeq, unsigned, -(a == b))
DIFFHARNESS_PACKED(__vcmpne, unsigned, -(a != b))
DIFFHARNESS_BOTH_SIGNS(__vadd, s, diffharness::clamped<Part>(a + b))
DIFFHARNESS_BOTH_SIGNS(__vsub, s, diffharness::clamped<Part>(a - b))
DIFFHARNESS_BOTH_SIGNS(__vabsdiff, , abs(a - b))
DIFFHARNESS_BOTH_SIGNS(__vmin, , min(a, b))
DIFFHARNESS_BOTH_SIGNS(__vmax, , max(a, b))
DIFFHARNESS_BOTH_SIGNS(__vcmplt, , -(a < b))
DIFFHARNESS_BOTH_SIGNS(__vcmple, , -(a <= b))
DIFFHARNESS_BOTH_SIGNS(__vcmpgt, , -(a > b))
DIFFHARNESS_BOTH_SIGNS(__vcmpge, , -(a >= b))
