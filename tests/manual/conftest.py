import json
import subprocess

import manual
import pytest


@pytest.fixture(scope="session")
def built():
    """The files that `cargo test --workspace` builds, by the kind and the name of their target."""
    as_json = "--message-format=json-render-diagnostics"
    command = ["cargo", "test", "--workspace", "--no-run", as_json]
    printed = subprocess.run(command, cwd=manual.ROOT, stdout=subprocess.PIPE, check=True).stdout
    files = {}
    for message in map(json.loads, printed.splitlines()):
        if message["reason"] == "compiler-artifact" and not message["profile"]["test"]:
            target = message["target"]
            files[target["kind"][0], target["name"]] = message["filenames"][0]
    return files
