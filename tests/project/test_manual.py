"""The manual: each page is followed block by block, as a reader would; its links and its lists."""

import argparse
import contextlib
import functools
import importlib.util
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest import mock

import pytest
from markdown_it import MarkdownIt
from packaging.requirements import Requirement
from support import INDEX_OPS, OPS, PLAIN

from diffharness import registry
from diffharness.cli.main import main
from diffharness.cuda import KernelFault
from diffharness.spec.op import traits_of
from diffharness.spec.traits import TRAITS
from diffharness.store import known_file, vectors
from docs.generate import catalogue

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

#: Commands that need the network or take long. They are parsed and not run, as is figures.md.
ONLY_PARSED = (
    *("pip install", "make", "diffharness setup", "diffharness identify"),
    *("pytest cases", "pytest examples", "python -m diffharness_adapters.onnx_backends"),
    "diffharness run --backend cuda",
    "diffharness kernelbench",  # test_kernelbench.py runs it
    "diffharness run --op running_mean",  # test_extension.py installs the plug-in, and runs it
    "diffharness run --backend onnxruntime --backend onnxruntime@",
)
#: Commands that run with more arguments, which leave them fewer cases.
NARROWED = {
    "pytest test_softmax.py": "-k 'float32 and forward' --diffharness-case '*-values-*'",
    "pytest --diffharness-tier=nightly": "--diffharness-case '*-edges-n_1*'",
    "diffharness check my_ops.py": "--case '*-float32-edges-n_1025' --shrink 0",
    "diffharness run --ops my_layers.py": "--case swish-float32-sizes -n 1",
    "diffharness run --ops opinfo": "-n 1",
    "diffharness run --ops test_mean.py": "--case '*-edges-n_1*' -n 1",
    "diffharness run --backend mine --op lower": "--case '*-sizes*' -n 1",
    "diffharness run --known known.toml": f"--backend scaled --case {PLAIN}",
    "diffharness run --tier nightly": f"--backend numpy --op roi_align --case {PLAIN}",
    "diffharness run --case": "--backend numpy --op triu -n 1",
}


def blocks(page):
    return [token for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]


def commands(block):
    """Each with the exit status that its comment promises."""
    for line in block.replace("\\\n", " ").splitlines():
        command, _, comment = line.partition("#")
        promised = re.search(r"exits (\d)", comment)
        if command.strip():
            yield command.strip(), int(promised[1]) if promised else 0


class Parsed(BaseException):
    """Ends a program as soon as it has read its arguments."""


def parser_of(program, arguments):
    def parse_args(parser, args=None, real=argparse.ArgumentParser.parse_args):
        real(parser, arguments)
        raise Parsed(parser)

    stop = mock.patch.object(argparse.ArgumentParser, "parse_args", parse_args)
    with stop, mock.patch.dict(os.environ), mock.patch.object(sys, "path", [*sys.path]):
        try:
            program()
        except Parsed as parsed:
            return parsed.args[0]
        except SystemExit:
            pytest.fail(f"the program refuses {arguments}")
    pytest.fail("the program has no parser")


def parse(command, config):
    """Puts it to its program's own parser, without running it."""
    match shlex.split(re.sub(r"^(\w+=\S* )+", "", command)):
        case ["diffharness", *arguments]:
            parser_of(main, arguments)
        case ["pytest", *arguments]:
            options, unknown = config._parser.parse_known_and_unknown_args(arguments)
            assert not unknown
            assert all((ROOT / path).exists() for path in options.file_or_dir)
        case ["make", *arguments]:
            make = ["make", "--dry-run", *arguments]
            recipe = subprocess.check_output(make, cwd=ROOT, text=True).replace("\\\n", " ")
            for line in re.findall(r"^\.venv/bin/(diffharness .*)", recipe, re.MULTILINE):
                parse(line, config)
            makefile = (ROOT / "Makefile").read_text()
            assert all(f"$({each.split('=')[0]})" in makefile for each in arguments if "=" in each)
        case ["pip", "install", target] if " @ " in target:
            assert Requirement(target).extras <= set(EXTRAS)
        case ["pip", "install", target]:
            folder, *extras = re.split(r"[\[,]", target.removesuffix("]"))
            assert (ROOT / folder / "pyproject.toml").is_file()
            assert set(extras) <= set(EXTRAS)
        case ["python", "-m", module]:
            assert importlib.util.find_spec(module)
        case ["python", script, *arguments]:
            assert (ROOT / script).exists()
            if arguments:
                parser_of(functools.partial(run_script, ROOT / script), arguments)
        case _:
            pytest.fail(f"nothing here parses {command!r}")


def run_script(path):
    sys.path.insert(0, str(path.parent))
    runpy.run_path(str(path), run_name="__main__")


def shows(printed, sample):
    """Whether the sample is a part of it, where ... is anything. The last digits of a result, and
    with them the count of wrong elements, may differ from one processor to the next."""
    rough = r"(-?\d+(?:\.\d+)?e[-+]\d+|-?\d+\.\d+|\d+(?= of ))"
    parts = re.split(rough, sample.strip("\n"))
    texts = (re.escape(text).replace(r"\.\.\.", ".*?") for text in parts[::2])
    found = re.search(r"(-?\d[\d.e+-]*)".join(texts), printed, re.DOTALL)
    wanted = pytest.approx([float(number) for number in parts[1::2]], rel=0.1)
    return bool(found) and [float(number) for number in found.groups()] == wanted


class Reader:
    """Follows one page in an empty folder. A block that starts with a file's name is that file."""

    def __init__(self, shell, config):
        self.shell, self.config, self.folder = shell, config, shell.folder
        self.names, self.printed, self.fault = {}, "", None
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = {**shell.env, "PATH": path, "COLUMNS": "80", "PYTEST_ADDOPTS": ""}
        self.env["PYTHONPATH"] += f"{os.pathsep}{self.folder}"

    def follow(self, page):
        self.only_parses = page.name == "figures.md"
        for block in blocks(page):
            print(f"{page.name}, line {block.map[0] + 1}")
            assert block.info in ("python", "cuda", "toml", "json", "sh", "text")
            assert block.info == "text" or not self.fault, self.fault
            getattr(self, block.info)(block.content)
        assert not self.fault, self.fault

    def save(self, text):
        if named := re.match(r"(?:#|//) (\w+\.\w+)(, continued)?\n", text):
            with (self.folder / named[1]).open("a" if named[2] else "w") as file:
                file.write(text)
        return named and self.folder / named[1]

    def python(self, text):
        with contextlib.redirect_stdout(io.StringIO()) as out:
            try:
                runpy.run_path(str(file)) if (file := self.save(text)) else exec(text, self.names)
            except KernelFault as fault:
                self.fault = fault
                print(f"KernelFault: {fault}".replace(f"{self.folder}/", ""))
        self.printed = out.getvalue()

    def cuda(self, text):
        assert self.save(text)

    def toml(self, text):
        file = self.save(text)
        if file.name != "pyproject.toml":
            assert known_file.load([file], built_in=False)
            return
        installed = self.folder / "mine-1.dist-info"
        installed.mkdir(exist_ok=True)
        (installed / "METADATA").write_text("Name: mine\nVersion: 1\n")
        with (installed / "entry_points.txt").open("a") as points:
            for group, entries in tomllib.loads(text)["project"]["entry-points"].items():
                print(f"[{group}]", *map(" = ".join, entries.items()), sep="\n", file=points)

    def json(self, text):
        (self.folder / "vector.json").write_text(text)
        assert vectors.load([self.folder / "vector.json"])

    def sh(self, text):
        for command, status in commands(text):
            self.printed = ""
            if self.only_parses or command.startswith(ONLY_PARSED):
                parse(command, self.config)
                continue
            self.prepare(command)
            more = next((v for start, v in NARROWED.items() if command.startswith(start)), "")
            line = re.sub("^pytest", "python -m pytest", f"{command} {more}")
            done = subprocess.run(
                line, shell=True, env=self.env, capture_output=True, text=True, timeout=600
            )
            self.printed = done.stdout + done.stderr
            assert done.returncode == status, f"{line}\n{self.printed}"
            assert "Traceback" not in self.printed or "repro.py" in command  # which asserts

    def prepare(self, command):
        """What the page takes the reader to have."""
        dump = self.shell.out / "failures" / "NAME"
        if "failures/NAME" in command and not dump.exists():
            selection = ("--backend=scaled", "--op=roi_align", f"--case={PLAIN}")
            self.shell("run", *selection, "--shrink=0", status=1)
            next(dump.parent.glob("*-forward-*")).rename(dump)
        if "--backend chainer" in command:
            if not (folder := os.environ.get("DIFFHARNESS_TEST_ENVIRONMENTS")):
                pytest.skip("DIFFHARNESS_TEST_ENVIRONMENTS is not set")
            self.env["DIFFHARNESS_ENVIRONMENTS"] = folder

    def text(self, sample):
        assert shows(self.printed, sample), self.printed
        self.fault = None


@pytest.fixture
def reader(shell, pytestconfig, monkeypatch):
    monkeypatch.chdir(shell.folder)
    monkeypatch.syspath_prepend(shell.folder)
    yield Reader(shell, pytestconfig)
    for file in shell.folder.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=lambda page: page.name)
def test_every_block_does_what_its_page_says(page, reader):
    reader.follow(page)


@pytest.mark.parametrize(
    "text",
    [
        "```python\nprint('2 checks')\n```\n```text\n3 checks\n```",
        "```python\nprint('within 1e-06')\n```\n```text\nwithin 2e-06\n```",
        "```sh\ntrue  # exits 1\n```",
        "```sh\ndiffharness setup chainer --folder here\n```",
        "```sh\npytest cases --diffharness-minutes=5\n```",
        "```sh\npip install '.[tensorflow]'\n```",
        "```sh\nmake nightly MINUTES=5\n```",
        "```yaml\nrun: make\n```",
    ],
)
def test_a_wrong_page_is_noticed(text, reader, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        reader.follow(tmp_path / "page.md")


def test_each_exception_is_for_a_command_of_the_manual():
    shell_blocks = (b.content for page in PAGES for b in blocks(page) if b.info == "sh")
    given = [command for block in shell_blocks for command, _ in commands(block)]
    for start in [*ONLY_PARSED, *NARROWED]:
        assert any(command.startswith(start) for command in given), start


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)\s]+)\)", re.sub("`.*?`", "", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def code_words(name):
    return set(re.findall(r"`([^`]+)`", prose(ROOT / "docs" / name)))


def test_every_convention_and_kind_of_call_is_documented():
    assert set(TRAITS) <= code_words("your-op.md")
    for op in map(registry.op, [*OPS, *INDEX_OPS]):
        choices = [choice for each in op.conventions.values() for choice in each]
        kinds = [name for name in traits_of(op) if not name.startswith("rank_")]
        assert {*op.conventions, *choices, *kinds} <= code_words("ops.md")


def test_the_page_of_the_catalogue_is_current():
    assert catalogue.PAGE.read_text() == catalogue.page(), "run: python -m docs.generate.catalogue"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_and_path_in_the_prose_exists(page, pytestconfig):
    for span in re.findall(r"`([^`]+)`", prose(page)):
        if span.startswith(("pip install ", "make ", "python benchmarks/")):
            parse(span, pytestconfig)
        elif re.fullmatch(r"(adapters|benchmarks|cases|diffharness|examples|tests)/[\w./]*", span):
            assert (ROOT / span).exists()


def test_the_manual_has_every_flag_and_no_other():
    def flags(text):
        return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))

    top = parser_of(main, ["list"])
    (parsers,) = (a.choices for a in top._actions if isinstance(a, argparse._SubParsersAction))
    real = flags(" ".join(parser.format_usage() for parser in parsers.values()))
    names = ("commands.md", "your-op.md", "ops.md", "cuda.md")
    pages = "".join((ROOT / "docs" / name).read_text() for name in names)
    assert {flag for flag in flags(pages) if not flag.startswith("--diffharness-")} == real
    assert all(f"`diffharness {name}" in pages for name in parsers)
