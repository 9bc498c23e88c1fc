"""Finds the manual's code blocks, for the tests that run them.

A block is named by its page and by some text that only it has, so edits to prose change nothing.
"""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from manual_exceptions import NOT_TESTED, TESTED_ELSEWHERE

ROOT = Path(__file__).resolve().parents[2]
FENCED = re.compile(r"^ *(`{3,}|~{3,})([^\n]*)\n(.*?)^ *\1 *$", re.MULTILINE | re.DOTALL)
PLACEHOLDER = re.compile(r"^( *)@EXAMPLE@\n", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    page: str
    language: str
    #: What follows the language and a comma, as in `rust,compile_fail,E0080`.
    attributes: str
    text: str

    def __str__(self) -> str:
        first_line = self.text.partition("\n")[0]
        return f"{self.page}: {first_line[:60]}"

    def program(self) -> str:
        """The block inside its context, if it has one."""
        context = CONTEXTS.get(self, "@EXAMPLE@\n")
        program = PLACEHOLDER.sub(lambda line: textwrap.indent(self.text, line[1]), context)
        # The whole machine shares that folder, and each test has a working directory of its own.
        return program.replace("/dev/shm/", "")

    def commands(self) -> list[tuple[str, str]]:
        """Each command of a shell block, with the output that is shown for it."""
        if self.language == "sh":
            lines = self.text.replace("\\\n", "").splitlines()
            return [(line, "") for line in lines if line.strip() and not line.startswith("#")]
        before, *parts = re.split(r"^\$ ", self.text.replace("\\\n", ""), flags=re.MULTILINE)
        assert not before, f"{self} does not begin with a command"
        return [(line, output) for line, _, output in (part.partition("\n") for part in parts)]


def read_pages() -> dict[str, str]:
    files = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    return {file.relative_to(ROOT).as_posix(): file.read_text(encoding="utf-8") for file in files}


def read_blocks() -> list[Block]:
    found = []
    for page, text in PAGES.items():
        for _, label, body in FENCED.findall(text):
            language, _, attributes = label.strip().partition(",")
            found.append(Block(page, language, attributes, textwrap.dedent(body)))
    return found


def find(name: str) -> Block:
    """The block that a name such as `docs/c.md: void forward()` stands for."""
    page, _, text = name.partition(": ")
    found = [it for it in BLOCKS if it.page == page and text in it.text and it.language != "text"]
    assert len(found) == 1, f"{len(found)} blocks of {page} have {text!r}, and exactly one must"
    return found[0]


def find_all(names_by_reason: dict[str, list[str]]) -> set[Block]:
    return {find(name) for names in names_by_reason.values() for name in names}


def read_contexts() -> dict[Block, str]:
    """A context is a program around a fragment. Its first line names the block."""
    contexts = {}
    for file in sorted(ROOT.glob("tests/manual/contexts/*")):
        comment, _, program = file.read_text(encoding="utf-8").partition("\n")
        block = find(comment.partition(" ")[2])
        assert block not in contexts, f"{block} has two contexts"
        assert len(PLACEHOLDER.findall(program)) == 1, f"{file} must have @EXAMPLE@ on one line"
        contexts[block] = program
    return contexts


def blocks(*languages: str) -> list[Block]:
    """The blocks in these languages, but for those that are listed as exceptions."""
    return [it for it in BLOCKS if it.language in languages and it not in EXCEPTIONS]


PAGES = read_pages()
BLOCKS = read_blocks()
CONTEXTS = read_contexts()
EXCEPTIONS = find_all(NOT_TESTED) | find_all(TESTED_ELSEWHERE)
