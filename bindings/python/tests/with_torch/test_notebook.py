"""A real notebook, run by a real kernel, and its output in a real browser."""

import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import nbclient
import nbformat
import pytest

START = "p = opscope.profile(gpu=False); p.start();"
CELLS = {
    "model": """
import opscope, torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU())
opscope.torch.annotate(model, name='</script>"net"');
""",
    "start": START,
    "train": "model(torch.ones(8)).sum().backward()",
    "again": START,
    "stop": "opscope.stop()",
    "empty": f"{START}\nopscope.stop()",
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        nbclient.execute(notebook, allow_errors=True, timeout=120)
    return {name: cell.outputs for name, cell in zip(CELLS, notebook.cells, strict=True)}


def test_a_cell_that_is_run_twice_names_the_way_out(outputs):
    (error,) = outputs["again"]
    assert error.ename == "RuntimeError" and "opscope.stop()" in error.evalue
    assert "(backward)" in outputs["stop"][0].data["text/plain"]


def test_an_empty_report_shows_its_advice(outputs):
    (shown,) = outputs["empty"]
    assert (
        list(shown.data) == ["text/plain"] and "opscope.torch.annotate" in shown.data["text/plain"]
    )


def test_the_report_is_a_sortable_table_and_a_flame_graph(outputs):
    frame = outputs["stop"][0].data["text/html"]
    page = html.unescape(re.fullmatch(r'<iframe [^>]*srcdoc="([^"]*)"></iframe>', frame)[1])
    # The frame's content is out of the notebook's reach, so it is driven from inside.
    driver = Path(__file__).with_name("drive_frame.js").read_text()
    driven = html.escape(f"{page}<script>{driver}</script>")
    listen = "<script>onmessage = event => console.log('RESULT', event.data)</script>"
    Path("notebook.html").write_text(listen + frame.replace(html.escape(page), driven))
    command = [shutil.which("chromium"), "--headless", "--disable-gpu", "--user-data-dir=browser"]
    command += ["--disable-background-networking", "--disable-component-update", "--no-first-run"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    command += ["--enable-logging=stderr", "--virtual-time-budget=5000", "--dump-dom"]
    done = subprocess.run([*command, "notebook.html"], capture_output=True, text=True, timeout=100)
    assert "Uncaught" not in done.stderr
    assert "RESULT 7 rows, sorted by name, 7 frames, zoomed" in done.stderr, done.stderr
