"""What no macro can turn from CUDA into C++, rewritten after preprocessing.

Line breaks are kept, so that faults name the lines of the file as it was written.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

#: A line marker of the preprocessor. The flag 3 means a system header.
MARKER = re.compile(r'^# (?P<line>\d+) "(?P<file>(?:[^"\\]|\\.)*)"(?P<flags>(?: \d)*)$', re.M)

TEXT = r""" "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)' """
#: See prelude.h.
_SHARED = r"thread_local \s+ __attribute__\(\(__aligned__\(65536\),\ __used__\)\)"
_NESTED = r"\( (?: [^()] | \( (?: [^()] | \([^()]*\) )* \) )* \)"
_FORMS = re.compile(
    rf"""{TEXT}
    | (?P<shared> (?: \bextern\b [^;{{}}]*? {_SHARED} | {_SHARED} \s* extern\b ) [^;]* ;)
    | (?P<aligned> {_SHARED} ) \s* alignas \s* {_NESTED}
    | (?P<assembly> \b(?:asm|__asm|__asm__)\b [\s\w]* \( (?!\s*"") )
    | (?P<kernel> \( [^()]* \)
                | (?<![\w:]) (?!operator\b) [\w:]+ (?: (?:\.|->) \w+ | \[ [^][]* \] )*
                  (?: \s* <(?!<) (?: [^;{{}}()] | {_NESTED} )+? > )? )
      (?P<gap> \s* (?: ^\#.* \s* )? )
      << \s* < (?P<configuration> [^;]*? ) >> \s* > (?P<opening> \s* \( )
    | (?P<last_return> [;}}] \s* return \s* ; \s* \n \}} )
    | (?P<early_return> \breturn \s* ; )
    """,
    re.VERBOSE | re.MULTILINE,
)
_SPECIFIERS = re.compile(
    rf"""\bextern\b (?:\s*"C")? | \bthread_local\b | \b(?:__attribute__|alignas) \s* {_NESTED}""",
    re.VERBOSE,
)
_STRINGS = re.compile(TEXT, re.VERBOSE)
_BRACKETS = re.compile(rf"{TEXT} | [()]", re.VERBOSE)
_UNSIZED = re.compile(r"(\w+)\s*\[\s*\]((?:\s*\[[^\]]*\])*)")


def to_cpp(preprocessed: str, *, launches: bool = False) -> str:
    """With `launches`, host code can launch kernels. Without, it only compiles."""
    parts = stretches(preprocessed)
    return "".join(text if kept else _rewrite(text, launches) for text, kept in parts)


def stretches(text: str) -> Iterator[tuple[str, bool]]:
    """The text in runs that come from system headers that are not CUDA code, or that do not."""
    start, in_system = 0, False
    for marker in MARKER.finditer(text):
        if ("3" in marker["flags"] and not marker["file"].endswith(".cuh")) != in_system:
            yield text[start : marker.start()], in_system
            start, in_system = marker.start(), not in_system
    yield text[start:], in_system


def line_breaks(text: str) -> str:
    """Nothing of the text but what keeps the lines after it in their places."""
    return "\n".join(line if MARKER.match(line) else "" for line in text.split("\n"))


def _rewrite(text: str, launches: bool) -> str:
    declared: set[str] = set()
    pieces, done = [], 0
    while form := _FORMS.search(text, done):
        end, new = form.end(), form[0]
        if form["shared"]:
            new = _UNSIZED.sub(
                r"(&\1)[]\2 = diffharness::DynamicShared()", _SPECIFIERS.sub("", new)
            )
            before = _STRINGS.sub("", text[: form.start()])
            is_global = before.count("{") == before.count("}")
            if is_global and new in declared:  # an extern may be declared again, a reference not
                new = ""
            else:
                declared.update([new] if is_global else [])
                new = f"static {new}"
        elif form["aligned"]:  # less than what every shared variable gets
            new = form["aligned"]
        elif form["early_return"]:
            new = "{ diffharness::returns(); return; }"
        elif form["kernel"] and launches:
            end = _closing(text, end)
            new = _launch(form) + re.sub(r"\b__null\b", "nullptr", text[form.end() : end])
        elif form["assembly"] or form["kernel"]:
            end = _closing(text, end)
            what = "inline PTX" if form["assembly"] else "a launch from within a kernel"
            new = f'diffharness_refuse("{what}")' + line_breaks(text[form.start() : end])
        new += "\n" * (text.count("\n", form.start(), end) - new.count("\n"))
        pieces += [text[done : form.start()], new]
        done = end
    return "".join([*pieces, text[done:]])


def _launch(form: re.Match[str]) -> str:
    """See launch.h. As the kernel is called by its name, its template arguments are deduced."""
    kernel = " ".join(MARKER.sub("", form["kernel"]).split())
    call = f"[=](auto... __a) -> decltype({kernel}(__a...)) {{ {kernel}(__a...); }}"
    address = f"[=](auto __of) -> decltype(__of({kernel})) {{ return __of({kernel}); }}"
    rest = f"{line_breaks(form['kernel'])}{form['gap']}{form['configuration']}){form['opening']}"
    return f'diffharness::launcher(R"__({kernel})__", {call}, {address}, {rest}'


def _closing(text: str, start: int) -> int:
    """The position after the bracket that closes the one just before `start`."""
    depth = 1
    for token in _BRACKETS.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if not depth:
            return token.end()
    return len(text)
