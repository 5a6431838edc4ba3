"""Makes an extension's C++ take the CPU for the GPU, by rewriting its preprocessed text."""

from __future__ import annotations

import re

from diffharness.cuda import rewrite

_CUDA = r"(?:\w*::)* (?: \bkCUDA | \bDeviceType::CUDA ) \b"
_CPU = r"(?:\w*::)* (?: \bkCPU | \bDeviceType::CPU ) \b"
_TENSOR = r"(?: \w | \. | -> | \(\) )+"
_FORMS = re.compile(
    rf"""(?P<named> \b(?:[dD]evice (?:\s+\w+)? | to) \s* \( \s* ) "cuda(?::\d+)?"
    | {rewrite.TEXT}
    | (?P<registration> \bdispatch \s* \( \s* | \bimpl \s* \( [^;,]* , \s* ) {_CUDA} (?= \s* , )
    | \bDispatchKey:: (?P<key> (?:Autograd)? ) CUDA \b
    | (?P<branch> \bif \s* \( \s* !? {_TENSOR} (?: \bis_cpu\(\) | \s* [!=]= \s* {_CPU} ) )
      (?= \s* \) )
    | (?P<old_type> \btype\(\) \. is_cuda \b )
    | (?P<word> \b (?: kCUDA | DeviceType::CUDA | Backend::CUDA ) \b
              | (?: \. | -> ) \s* (?: is_cuda | cuda ) (?= \s* \( ) )
    """,
    re.VERBOSE,
)


def on_cpu(preprocessed: str) -> str:
    parts = rewrite.stretches(preprocessed)
    return "".join(text if kept else _FORMS.sub(_replacement, text) for text, kept in parts)


def _replacement(form: re.Match[str]) -> str:
    if form["named"]:
        return f'{form["named"]}"cpu"'
    if form["registration"]:  # see dispatcher.py
        return f"{form['registration']}c10::DispatchKey::PrivateUse3"
    if form["key"] is not None:
        return f"DispatchKey::{form['key']}PrivateUse3"
    if form["branch"]:  # code that has a path for each device must take the GPU's
        return re.sub(r"CPU$", "Meta", form[0].replace("is_cpu()", "is_meta()"))
    if form["old_type"]:  # which has no is_cpu
        return "is_cpu"
    if form["word"]:
        return form[0].replace("CUDA", "CPU").replace("cuda", "cpu")
    return form[0]
