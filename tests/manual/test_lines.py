"""The command accepts each line that the manual shows, and the runtime accepts each variable."""

import os
import re
import shlex
import subprocess

import manual
import pytest

SETTING = re.compile(r"""\b(OPSCOPE_\w+)=('[^']*'|"[^"]*"|[^\s`;]*)""")
YAML_SETTING = re.compile(r"name: (OPSCOPE_\w+),\s+value: ([^\s}]+)")
# Every variable refuses one of these: a path has no such placeholder, and other text must be UTF-8.
MALFORMED = ["{unknown}", os.fsdecode(b"\xff")]
# These are not options of a recording, so `accepts` does not read them.
READ_ELSEWHERE = {
    "OPSCOPE_TORCH": "bindings/python/opscope.pth",
    "OPSCOPE_CUPTI_PATH": "runtime/src/cuda/locate.rs",
    "OPSCOPE_TEST_CALLS": "tests/recording/*.rs",
    "OPSCOPE_TEST_KILLS": "cli/tests/live/*.rs",
    "OPSCOPE_TEST_RUNS": "tests/recording/*.rs",
    "OPSCOPE_TEST_SEEDS": "tests/endings/*.rs",
}


def settings(text):
    found = SETTING.findall(text) + YAML_SETTING.findall(text)
    return [(name, value.strip("'\"")) for name, value in found if name not in READ_ELSEWHERE]


def simple_commands(line):
    """The words of each command in a line of shell, up to any redirection."""
    lexer = shlex.shlex(re.sub(r" \d>", " >", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        if word and set(word) <= set(lexer.punctuation_chars):
            commands.append([])
        else:
            commands[-1].append(word)
    return commands


def arguments_in(line):
    """The arguments of each use of `opscope` in a line of shell."""
    found = []
    for words in simple_commands(line):
        for index, word in enumerate(words):
            before = words[:index]
            # To these programs, and after kubectl's `-c`, the word is the name of something else.
            is_name = {"cargo", "pip", "pkg-config"} & set(before) or before[-1:] == ["-c"]
            if word == "opscope" and not is_name:
                found.append(words[index + 1 :])
            elif before[-2:] in (["sh", "-c"], ["bash", "-c"]):
                found += arguments_in(word)
    return found


def command_lines(block):
    if block.language == "yaml":
        lists = re.findall(r"command: \[(.*)\]", block.text)
        lines = [it.replace(",", " ") for it in lists]
    else:
        lines = [line for line, _ in block.commands()]
    return [arguments for line in lines for arguments in arguments_in(line)]


def variables():
    """The names that the manual mentions, but for those of C's macros and constants."""
    headers = "".join(it.read_text() for it in manual.ROOT.glob("bindings/c/include/*"))
    names = set(re.findall(r"\bOPSCOPE_\w+", "".join(manual.PAGES.values())))
    return sorted(names - set(re.findall(r"^#\s*(?:define|ifdef) (\w+)", headers, re.MULTILINE)))


@pytest.fixture
def refusal(built, tmp_path):
    """Why the arguments or the variables are refused, or None."""

    def refusal(*arguments, **variables):
        command = [built["example", "accepts"], *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True)
        return done.stderr.decode(errors="replace") if done.returncode else None

    return refusal


@pytest.mark.parametrize("block", manual.blocks("sh", "console", "yaml"), ids=str)
def test_a_blocks_command_lines_are_accepted(block, refusal):
    lines = command_lines(block)
    is_run = block.language != "yaml" and block.page.startswith(("docs/tasks/", "docs/c.md"))
    assert lines or settings(block.text) or is_run, "list the block in manual_exceptions.py"
    for arguments in lines:
        assert refusal(*arguments) is None, arguments


@pytest.mark.parametrize(("name", "value"), sorted(set(settings("".join(manual.PAGES.values())))))
def test_a_setting_is_accepted(name, value, refusal):
    assert refusal("--version", **{name: value}) is None


@pytest.mark.parametrize("name", variables())
def test_a_variable_is_read(name, refusal):
    if name in READ_ELSEWHERE:
        assert any(f'"{name}"' in it.read_text() for it in manual.ROOT.glob(READ_ELSEWHERE[name]))
    else:
        assert any(name in (refusal("--version", **{name: it}) or "") for it in MALFORMED)


def test_a_wrong_line_is_refused(refusal):
    assert "--no-such-option" in refusal("report", "trace.json", "--no-such-option")
    assert "required" in refusal("diff", "old.json")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("A=1 opscope top x & sleep 1; opscope doctor  # opscope no", [["top", "x"], ["doctor"]]),
        ("source <(opscope completions bash)", [["completions", "bash"]]),
        ("kubectl exec -c opscope -- opscope top 'a b' 2> log", [["top", "a b"]]),
        ("srun sh -c 'exec opscope run -- ./train'", [["run", "--", "./train"]]),
        ("python -m opscope doctor | less", [["doctor"]]),
        ("cargo add --git URL opscope", []),
    ],
)
def test_the_command_is_found_wherever_a_line_has_it(line, expected):
    assert arguments_in(line) == expected
