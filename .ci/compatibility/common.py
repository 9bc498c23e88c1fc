"""What the checks share. `.ci/released` sets the variables."""

import os
import subprocess
from pathlib import Path

TODAY = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ["CARGO_TARGET_DIR"])
RELEASE = Path(os.environ["RELEASE_TREE"])
WORK = RELEASE.parent


def attempt(
    *command: str | Path, folder: Path = WORK, **variables: str
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, check=False
    )


def run(*command: str | Path, folder: Path = WORK, **variables: str) -> str:
    """Gives what a command printed, and ends the check if the command fails."""
    done = attempt(*command, folder=folder, **variables)
    if done.returncode != 0:
        words = " ".join(map(str, command))
        raise SystemExit(f"{done.stdout}{done.stderr}{words}: exit status {done.returncode}")
    return done.stdout


def fail_on(problems: list[str]) -> None:
    if problems:
        raise SystemExit("\n".join(problems))
