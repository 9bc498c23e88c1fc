"""Types each task page's commands into one shell, in order, as its reader does."""

import contextlib
import os
import re
import signal
import subprocess
import threading
import time
from pathlib import Path

import manual
import pytest
from manual_exceptions import NOT_RUN_IN_TASKS

pytestmark = pytest.mark.tasks

# A release build of the command takes minutes, so the tests' build is on the PATH instead. The
# other uses of cargo build in the clone, while the shell stays in an empty folder.
CARGO = """
cargo() {
  [ "$*" = "install --locked --path cli" ] && return
  command cargo "$1" --manifest-path "$MANIFEST" "${@:2}"
}
"""
# The statuses that a command may have in place of 0, by a pattern that finds the command.
STATUSES = {
    r"\btimeout \d": {124},
    r"/service crash$": {128 + signal.SIGABRT},
    # On a busy machine, the gate can give either verdict. Its own tests check which is right.
    r"^opscope diff .*--fail-above": {0, 1},
}


class Shell:
    def __init__(self, process, folder):
        self.process = process
        self.folder = folder
        self.count = 0

    def run(self, line):
        """Gives the status and the output. Each line has a file, since a job may go on writing."""
        self.count += 1
        output = self.folder / f"output-{self.count}"
        print(f"{{ {line}\n}} </dev/null &>{output.name}; echo $?", file=self.process.stdin)
        self.process.stdin.flush()
        status = self.process.stdout.readline()
        assert status, f"the shell ended or ran out of time in: {line}"
        if re.search(r"&\s*(#.*)?$", line):
            # A reader takes a moment to type the next line, and by then the job has started.
            time.sleep(2)
            assert self.run("kill -0 $!")[0] == 0, f"{line}\n{output.read_text()}"
        return int(status), output.read_text()


@pytest.fixture
def shell(built, tmp_path):
    command = Path(built["bin", "opscope"])
    (tmp_path / "target").mkdir()
    (tmp_path / "target/release").symlink_to(command.parent.with_name("release"))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/opscope").symlink_to(command)
    environment = os.environ | {
        "PATH": f"{tmp_path}/bin:{os.environ['PATH']}",
        "MANIFEST": str(manual.ROOT / "Cargo.toml"),
        "no_proxy": "127.0.0.1",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        "bash", cwd=tmp_path, env=environment, start_new_session=True, **pipes
    ) as bash:

        def end_the_shell_and_its_jobs():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(bash.pid, signal.SIGKILL)

        time_limit = threading.Timer(900, end_the_shell_and_its_jobs)
        time_limit.start()
        print(f"set -o pipefail{CARGO}", file=bash.stdin)
        yield Shell(bash, tmp_path)
        time_limit.cancel()
        end_the_shell_and_its_jobs()


def tables(output):
    """The heading of each table's first column. The other columns depend on the figures."""
    return set(re.findall(r"^(\S.*?)  .*\n-{3,}$", output, re.MULTILINE))


@pytest.mark.parametrize("page", [it for it in manual.PAGES if it.startswith("docs/tasks/")])
def test_a_task(page, shell):
    left_out = manual.find_all(NOT_RUN_IN_TASKS)
    blocks = [it for it in manual.blocks("sh", "console") if it.page == page and it not in left_out]
    assert blocks
    for block in blocks:
        for line, shown in block.commands():
            status, output = shell.run(line)
            matching = [it for pattern, it in STATUSES.items() if re.search(pattern, line)]
            assert status in (matching[0] if matching else {0}), f"{line}\n{output}"
            assert tables(shown) <= tables(output), f"{line}\n{output}"
