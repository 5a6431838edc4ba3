"""Every intrinsic of cuda-host, in each overload: its types, and how far a GPU may be from it.

The errors are those of the CUDA 13.0 programming guide's tables of mathematical functions.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Row:
    result: str
    #: In terms of a, b and c, which lie in global memory and have the types in `arguments`.
    call: str
    arguments: tuple[str, ...]
    #: A result may be off by either of these. Each is a number, or a function of the arguments.
    ulps: float | Callable = 0
    absolute: float | Callable = 0
    #: The arguments for which CUDA documents a result.
    where: Callable = lambda *arguments: True

    def __str__(self):
        return f"{self.call} of {', '.join(self.arguments)}"


def rows(result, names, arguments, form=None, **error):
    """A row for each name. `form` is the call's arguments, where they are not just a, b and c."""
    arguments = tuple(arguments.split())
    form = form or ", ".join("abc"[: len(arguments)])
    return [Row(result, f"{name}({form})", arguments, **error) for name in names.split()]


def each(pattern, *parts):
    return " ".join(pattern.format(word) for part in parts for word in part.split())


def directed(names):
    return " ".join(each(f"{{}}_{mode}", names) for mode in ("rn", "rz", "ru", "rd"))


def extremes():
    for signed, unsigned in (("int", "uint"), ("long", "ulong"), ("llong", "ullong")):
        yield from rows(signed, "min max", f"{signed} {signed}")
        yield from rows(signed, "abs", signed, where=lambda a: a != np.iinfo(a.dtype).min)
        for pair in (f"{signed} {unsigned}", f"{unsigned} {signed}", f"{unsigned} {unsigned}"):
            yield from rows(unsigned, "min max", pair)
    for pair in ("double double", "float double", "double float"):
        yield from rows("double", "min max", pair)
    yield from rows("float", "min max", "float float")
    yield from rows("int", "min max", "short uchar")
    yield from rows("uint", "umin umax", "uint uint")
    yield from rows("llong", "llmin llmax", "llong llong")
    yield from rows("ullong", "ullmin ullmax", "ullong ullong")
    yield from rows("float", "abs", "float") + rows("double", "abs", "double")


def functions():
    errors = {"rsqrt": (2, 1), "sinpi": (1, 2), "cospi": (1, 2), "normcdf": (5, 5)}
    errors |= {"rcbrt": (1, 1), "erfinv": (2, 5), "erfcinv": (4, 6), "erfcx": (4, 4)}
    errors |= {"normcdfinv": (5, 8)}
    for name, (single, double) in errors.items():
        yield from rows("float", f"{name} {name}f", "float", ulps=single)
        yield from rows("float", f"{name}f", "double", ulps=single)
        yield from rows("double", name, "double", ulps=double)
    yield from rows("void", "sincospif", "float float float", "a, &b, &c", ulps=1)
    yield from rows("void", "sincos", "float float float", "a, &b, &c", ulps=2)
    yield from rows("void", "sincospi", "float float float", "a, &b, &c", ulps=1)
    yield from rows("void", "sincospi", "double double double", "a, &b, &c", ulps=2)
    yield from rows("float", "exp10", "float", ulps=2)
    yield from rows("float", "fdividef", "float float")
    yield from rows("float", "__saturatef __frsqrt_rn", "float")
    for kind, f, ulps in (("float", "f", 2), ("double", "", 1)):
        yield from rows(kind, f"rhypot{f}", f"{kind} " * 2, ulps=ulps)
        for name, error in (("norm", ulps + 1), ("rnorm", ulps)):
            yield from rows(kind, f"{name}3d{f}", f"{kind} " * 3, ulps=error)
            yield from rows(kind, f"{name}4d{f}", f"{kind} " * 3, "a, b, c, a", ulps=error)
        for names, count in (("add sub mul div", 2), ("rcp sqrt", 1)):
            yield from rows(kind, directed(each(f"__{kind[0]}{{}}", names)), f"{kind} " * count)
        yield from rows(kind, directed(f"__fma{f}"), f"{kind} " * 3)
    moderate = {"where": lambda a: (a >= 0.5) & (a <= 100)}
    yield from rows(
        "float", "j0 j1 y0 y1", "float", **moderate, **split(lambda a: a < 8, 9, 2.2e-6)
    )
    yield from rows("float", "jn", "float", "128, a", **moderate, absolute=2.2e-6)
    yield from rows("float", "yn", "float", "2, a", **moderate, **split(lambda a: a < 2, 7, 2.2e-6))


def split(in_ulps, ulps, absolute):
    return {"ulps": lambda a: ulps * in_ulps(a), "absolute": lambda a: absolute * ~in_ulps(a)}


def fast_functions():
    def far_from_one(a):
        return (a < 0.5) | (a > 2)

    def power_ulps(a, b):  # those of __log2f and of the product, magnified by exp2f, and its own
        return 2 + 3.5 * abs(b) * np.maximum(1, abs(np.log2(a)))

    def tangent_error(a):  # those of __sinf and __cosf, carried through their quotient
        return (2**-21.41 + 2**-21.19 * abs(np.tan(a))) / np.cos(a) + 2**-22 * abs(np.tan(a))

    yield from rows("float", "__expf", "float", ulps=lambda a: 2 + np.floor(abs(1.173 * a)))
    yield from rows("float", "__exp10f", "float", ulps=lambda a: 2 + np.floor(abs(2.97 * a)))
    yield from rows("float", "__logf", "float", **split(far_from_one, 3, 2**-21.41))
    yield from rows("float", "__log2f", "float", **split(far_from_one, 2, 2**-22))
    yield from rows("float", "__log10f", "float", **split(far_from_one, 3, 2**-24))
    yield from rows("float", "__tanhf", "float", absolute=lambda a: 2**-11 * abs(np.tanh(a)))
    yield from rows("float", "__powf", "float float", ulps=power_ulps)
    turn = {"where": lambda a, *_: abs(a) <= np.pi}
    yield from rows("float", "__sinf", "float", absolute=2**-21.41, **turn)
    yield from rows("float", "__cosf", "float", absolute=2**-21.19, **turn)
    yield from rows("void", "__sincosf", "float " * 3, "a, &b, &c", absolute=2**-21.19, **turn)
    yield from rows("float", "__tanf", "float", absolute=tangent_error, where=lambda a: abs(a) <= 1)
    normal = {"where": lambda a, b: (b == 0) | ~(abs(b) < 2**-126)}
    yield from rows("float", "__fdividef", "float float", ulps=2, **normal)


def conversions():
    for name, result, argument in (
        *(("float2int", "int", "float"), ("float2uint", "uint", "float")),
        *(("float2ll", "llong", "float"), ("half2int", "int", "half")),
        *(("double2int", "int", "double"), ("double2ll", "llong", "double")),
        *(("bfloat162int", "int", "bfloat"), ("float2ull", "ullong", "float")),
        *(("double2uint", "uint", "double"), ("double2ull", "ullong", "double")),
        *(("int2float", "float", "int"), ("uint2float", "float", "uint")),
        *(("ll2float", "float", "llong"), ("ull2float", "float", "ullong")),
        ("double2float", "float", "double"),
    ):
        yield from rows(result, directed(f"__{name}"), argument)
    # What C++ leaves undefined, and a GPU does not.
    for result in ("int", "uint", "llong", "ullong"):
        yield from rows(result, result, "float") + rows(result, result, "double")
        yield from (Row(result, f"(a {shift} b)", (result, "uchar")) for shift in ("<<", ">>"))
    for line in (
        *("int __float_as_int float", "uint __float_as_uint float", "float __int_as_float int"),
        *("float __uint_as_float uint", "llong __double_as_longlong double"),
        *("double __longlong_as_double llong", "double __hiloint2double int int"),
        *("int __double2loint double", "int __double2hiint double"),
        *("double __int2double_rn int", "double __uint2double_rn uint"),
    ):
        yield from rows(*line.split(maxsplit=2))


def integers():
    yield from rows("int", "__popc", "uint") + rows("int", "__popcll", "ullong")
    yield from rows("int", "__clz __ffs", "int") + rows("int", "__clzll __ffsll", "llong")
    yield from rows("uint", "__brev", "uint") + rows("ullong", "__brevll", "ullong")
    yield from rows("int", "__mul24 __mulhi __hadd __rhadd", "int int")
    yield from rows("uint", "__umul24 __umulhi __uhadd __urhadd", "uint uint")
    yield from rows("llong", "__mul64hi", "llong llong")
    yield from rows("uint", "__sad", "int int uint") + rows("uint", "__usad", "uint uint uint")
    by_sign = "absdiff min max cmplt cmple cmpgt cmpge"
    packed = f"add sub cmpeq cmpne addss addus subss subus {each('{0}s {0}u', by_sign)}"
    yield from rows("uint", each("__v{0}2 __v{0}4", packed), "uint uint")
    yield from rows("ullong", "__umul64hi", "ullong ullong")
    yield from rows("uint", "__funnelshift_l __funnelshift_r __byte_perm __dp4a", "uint uint uint")
    yield from rows("int", "__dp4a", "int int int") + rows("int", "__dp4a", "char4 char4 int")
    yield from rows("uint", "__dp4a", "uchar4 uchar4 uint")


def halves():
    names = "ceil floor rint trunc sqrt rsqrt rcp exp exp2 exp10 log log2 log10 sin cos"
    for one in ("half", "bfloat"):
        for kind, prefix, suffix in ((one, "h", ""), (f"{one}2", "h2", "2")):
            yield from rows(kind, each(prefix + "{}", names), kind)
            # For bfloat16 this is the instruction of __tanhf, rounded.
            yield from rows(kind, f"{prefix}tanh", kind, ulps=int(one == "bfloat"))
            yield from rows(
                kind, f"__hfma{suffix} __hfma{suffix}_relu __hfma{suffix}_sat", f"{kind} " * 3
            )
            yield from rows(kind, f"__hadd{suffix}", f"{kind} " * 2)


HALVES = "half half2 bfloat bfloat2"


def atomics():
    for names, kinds in (
        ("Add", "int uint ullong float double float2 float4"),
        ("Min Max And Or Xor", "int uint llong ullong"),
        ("Exch", "int uint ullong float float4"),
        ("Sub", "int uint"),
        ("Inc Dec", "uint"),
    ):
        scoped = " ".join(each(f"atomic{{}}{scope}", names) for scope in ("", "_block", "_system"))
        for kind in kinds.split():
            yield from rows(kind, scoped, f"{kind} {kind}", "&a, b")
    for kind in HALVES.split():
        yield from rows(kind, "atomicAdd", f"{kind} {kind}", "&a, b")
    for kind in ("int", "uint", "ullong", "ushort", "float4"):
        yield from rows(kind, "atomicCAS", f"{kind} " * 3, "&a, b, c")
        yield from rows(kind, "atomicCAS", f"{kind} " * 2, "&a, a, b")
    for kind in ("int", "uint", "ullong"):
        yield from rows(kind, "atomicCAS_block atomicCAS_system", f"{kind} " * 2, "&a, a, b")
    yield from rows("float", "add_in_shared_memory", "float float")


def hints():
    kinds = "char schar uchar short ushort int uint long ulong llong ullong float double"
    vectors = "char2 char4 short2 short4 int2 int4 longlong2"
    for kind in f"{kinds} {vectors} {each('u{}', vectors)} float2 float4 double2 {HALVES}".split():
        yield from rows(kind, "__ldg", kind, "&a")
    # The others are made for the same types, by the same macro.
    yield from rows("float4", "__ldca __ldcg __ldcs __ldcv __ldlu", "float4", "&a")
    yield from rows("void", "__stcg __stcs __stwb __stwt", "float int", "&a, b")


def warps():
    words = ["int", "uint", "long", "ulong", "llong", "ullong", "float", "double"]
    promoted = ["bool", "char", "uchar", "short", "ushort"]
    shuffles = each("__shfl{}_sync", "_up _down _xor") + " __shfl_sync"
    for kind in [*words, *promoted, *HALVES.split()]:
        yield from rows(
            "int" if kind in promoted else kind, shuffles, f"{kind} int", "~0u, a, b, 8"
        )
    for kind in [*words, *promoted]:
        yield from rows("uint", "__match_any_sync", kind, "~0u, a")
        yield from rows("uint", "__match_all_sync", f"{kind} int", "pair(), a, &b")
    yield from rows("int", shuffles, "int int", "~0u, a, b")
    for kind in ("int", "uint"):
        yield from rows(kind, each("__reduce_{}_sync", "add min max"), kind, "pair(), a")
        yield from rows("uint", each("__reduce_{}_sync", "and or xor"), kind, "pair(), a")
    yield from rows("uint", "__ballot_sync", "int", "~0u, a")
    yield from rows("int", "__any_sync __all_sync __uni_sync", "int", "pair(), a & 1")
    yield from rows("int", each("__syncthreads_{}", "count and or"), "int")
    yield Row("uint", "__activemask() >> threadIdx.x % 32 & 1", ("int",))
    for name in ("__syncthreads", "__syncwarp", "__threadfence", "__threadfence_block"):
        yield Row("void", f"{name}()", ("int",))
    for call in ("__threadfence_system()", "__nanosleep(1)", "__builtin_assume(sizeof a)"):
        yield Row("void", call, ("int",))


GROUPS = extremes, functions, fast_functions, conversions, integers, halves, atomics, hints, warps
ROWS = [row for group in GROUPS for row in group()]

NAN, INF, TINY = np.nan, np.inf, 2.0**-140

#: A row, its arguments, and its result. That of an atomic is what it leaves in memory.
RIGHT = [
    ("__dp4a(a, b, c) of uint, uint, uint", (200, 200, 0), 40000),
    ("__dp4a(a, b, c) of int, int, int", (200, 200, 0), 3136),
    ("__dp4a(a, b, c) of uchar4, uchar4, uint", ([200, 1, 2, 3], [200, 4, 5, 6], 1), 40033),
    ("__dp4a(a, b, c) of char4, char4, int", ([-56, 1, 2, 3], [2, 4, 5, 6], 1), -79),
    ("__hadd(a, b) of int, int", (2**31 - 1, 2**31 - 3), 2**31 - 2),
    ("__hadd(a, b) of int, int", (-3, 0), -2),
    ("__byte_perm(a, b, c) of uint, uint, uint", (0x83828180, 0, 0x8889), 0x80808081),
    ("__vadd4(a, b) of uint, uint", (0x01FF80FF, 0x01018002), 0x02000001),
    ("__vaddss4(a, b) of uint, uint", (0x7F8001FF, 0x01FF01FF), 0x7F8002FE),
    ("__vsubus2(a, b) of uint, uint", (0x00010005, 0x00020003), 2),
    ("__vcmplts4(a, b) of uint, uint", (0x80000100, 0x00800001), 0xFF0000FF),
    ("__sad(a, b, c) of int, int, uint", (-(2**31), 2**31 - 1, 3), 2),
    ("__mul64hi(a, b) of llong, llong", (-(2**62), 8), -2),
    ("__fadd_rz(a, b) of float, float", (1, -(2.0**-40)), 1 - 2.0**-24),
    ("__fadd_ru(a, b) of float, float", (1, 2.0**-40), 1 + 2.0**-23),
    ("__dmul_rd(a, b) of double, double", (1e300, 1e300), np.finfo("f8").max),
    ("__fmaf_rd(a, b, c) of float, float, float", (1, 1, -1), -0.0),
    ("__int2float_ru(a) of int", (2**24 + 1,), 2**24 + 2),
    ("__ull2float_rz(a) of ullong", (2**64 - 1,), 2.0**64 - 2.0**40),
    ("__float2ull_rn(a) of float", (1e30,), 2**64 - 1),
    ("__hfma_relu(a, b, c) of half, half, half", (2, -3, 1), 0.0),
    ("erfinv(a) of double", (0.5,), 0.4769362762044699),
    ("erfinv(a) of float", (-1,), -INF),
    ("erfinv(a) of float", (1.5,), NAN),
    ("erfinv(a) of double", (1e-30,), 8.862269254527581e-31),
    ("erfcinv(a) of float", (1e-30,), 8.148616223169865),
    ("erfcinv(a) of float", (2,), -INF),
    ("erfcx(a) of float", (1000,), 0.0005641893014533876),
    ("normcdfinv(a) of float", (0.025,), -1.959963984540054),
    ("rhypotf(a, b) of float, float", (3 * 2.0**100, 4 * 2.0**100), 2.0**-100 / 5),
    ("int(a) of float", (1e20,), 2**31 - 1),
    ("int(a) of float", (-INF,), -(2**31)),
    ("int(a) of float", (NAN,), 0),
    ("uint(a) of float", (-3,), 0),
    ("uint(a) of double", (2.0**32,), 2**32 - 1),
    ("llong(a) of double", (1e300,), 2**63 - 1),
    ("ullong(a) of float", (2.0**64,), 2**64 - 1),
    ("ullong(a) of double", (-1e300,), 0),
    ("(a << b) of uint, uchar", (1, 32), 0),
    ("(a >> b) of int, uchar", (-5, 33), -1),
    ("(a >> b) of ullong, uchar", (2**63, 64), 0),
    ("min(a, b) of int, uint", (-1, 2), 2),
    ("min(a, b) of float, float", (0.0, -0.0), -0.0),
    ("min(a, b) of float, float", (-0.0, 0.0), -0.0),
    ("max(a, b) of double, double", (0.0, -0.0), 0.0),
    ("max(a, b) of double, double", (-0.0, 0.0), 0.0),
    ("max(a, b) of float, double", (NAN, -1), -1),
    ("__saturatef(a) of float", (-0.0,), 0.0),
    ("__saturatef(a) of float", (NAN,), 0.0),
    ("sinpi(a) of float", (-3,), -0.0),
    ("sinpi(a) of float", (1.5,), -1),
    ("sinpi(a) of double", (1 - 2.0**-53,), np.pi * 2.0**-53),
    ("cospi(a) of float", (1.5,), 0.0),
    ("sinpif(a) of double", (1 + 2.0**-40,), 0.0),
    ("normcdf(a) of double", (-30,), 4.906713927148187e-198),
    ("exp10(a) of float", (40,), INF),
    ("__fdividef(a, b) of float, float", (2.0**127, 2.0**127), 0.0),
    ("__fdividef(a, b) of float, float", (INF, 2.0**127), NAN),
    ("__fdividef(a, b) of float, float", (2.0**127, 2.0**126), 2),
    ("fdividef(a, b) of float, float", (2.0**127, 2.0**127), 1),
    ("__powf(a, b) of float, float", (-2, 2), NAN),
    ("__powf(a, b) of float, float", (0, 0), NAN),
    ("__sinf(a) of float", (-TINY,), -0.0),
    ("__tanf(a) of float", (TINY,), 0.0),
    # The product, 259, is a tie.
    ("__hfma(a, b, c) of bfloat, bfloat, bfloat", (7, 37, -(2.0**-100)), 258),
    ("__hfma(a, b, c) of bfloat, bfloat, bfloat", (7, 37, 0), 260),
    ("atomicAdd(&a, b) of float, float", (TINY, TINY), 0.0),
    ("atomicAdd(&a, b) of float, float", (2.0**-126, -1.5 * 2.0**-126), -0.0),
    ("atomicAdd(&a, b) of float2, float2", ([1, 0], [2, TINY]), [3, 0]),
    ("atomicAdd(&a, b) of double, double", (5e-324, 5e-324), 1e-323),
    ("atomicAdd(&a, b) of half, half", (2.0**-24, 2.0**-24), 2.0**-23),
    ("add_in_shared_memory(a, b) of float, float", (TINY, TINY), 2 * TINY),
    ("atomicExch(&a, b) of float4, float4", ([1, 2, 3, 4], [5, 6, 7, 8]), [5, 6, 7, 8]),
    ("atomicCAS(&a, b, c) of float4, float4, float4", (1, 1, 2), 2),
    ("atomicCAS(&a, b, c) of float4, float4, float4", (0.0, [0, 0, 0, -0.0], 2), 0.0),
]
