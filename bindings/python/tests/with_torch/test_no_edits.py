"""`opscope run` of scripts that know nothing of opscope."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import opscope
import pytest


def command(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, "-m", "opscope", *arguments],
        env={**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done


def run(source, *options, flags=(), **environment):
    Path("train.py").write_text(textwrap.dedent(source))
    return command("run", *options, "--", sys.executable, *flags, "train.py", **environment)


TRAIN = """
    import torch
    from torch import nn

    class Items(torch.utils.data.Dataset):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return torch.full((256,), index / 6).cos()

    def make():
        return nn.Sequential(nn.Linear(256, 256), nn.ReLU())

    if __name__ == "__main__":
        torch.manual_seed(0)
        student, teacher, kept = make(), make(), []
        optimizer = torch.optim.SGD(student.parameters())
        workers = {"num_workers": 1, "multiprocessing_context": "spawn"}
        for x in torch.utils.data.DataLoader(Items(), 2, **workers):
            kept.append(student(x))
            loss = nn.MSELoss()(kept[-1], teacher(x).detach())
            loss.backward()
            optimizer.step()
        print(loss.item().hex())
"""


def test_a_script_gets_modules_operators_and_memory_and_the_same_result(paths):
    printed = run(TRAIN, "-o", "report.json", flags=["-I"]).stdout
    report = opscope.load("report.json")
    calls = paths(report)
    assert calls["Sequential/0/aten::linear"] == calls["Sequential 2/Sequential 2.0"] == 3
    assert calls["MSELoss"] == calls["optimizer.SGD.step"] == 3
    assert calls["backward/Sequential (backward)/0 (backward)"] == 3
    # These ran in the worker.
    assert calls["aten::cos"] == 6
    outputs = [it for it in report.memory if it["path"].startswith("Sequential/1/")]
    assert sum(it["live_bytes"] for it in outputs) == 3 * 2 * 256 * 4
    assert not report.warnings and not report.open_scopes
    off = run(TRAIN, OPSCOPE_TORCH="0")
    assert off.stdout == printed and "nothing was recorded" in off.stderr


def test_a_model_whose_parts_are_called_from_a_method_keeps_their_names():
    source = """
        import torch
        from torch import nn

        class Odd(nn.ReLU):
            def named_modules(self):
                raise AssertionError

            named_parameters = named_modules

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.second = nn.Linear(2, 2), nn.Linear(2, 2)

            def training_step(self, x):
                return self.second(self.first(x))

        net = Net()
        Odd()(net.training_step(torch.ones(2)))
    """
    run(source, "-o", "report.json")
    report = opscope.load("report.json")
    modules = {row["name"] for row in report.rows if row["domain"] == "torch"}
    assert modules == {"first", "second", "Odd"}
    assert {"first.weight", "second.bias"} < {row["name"] for row in report.memory}


RANKS = """
    import contextlib, os, time, torch
    from torch import distributed, nn

    def delay(place):
        time.sleep(0.04 if (place, distributed.get_rank()) == (os.environ["PLACE"], 1) else 0)

    class Slow(nn.Module):
        def forward(self, x):
            delay("forward")
            y = x * 2
            y.grad_fn.register_hook(lambda *_: delay("backward"))
            return y

    class Items(torch.utils.data.Dataset):
        def __len__(self):
            return 16

        def __getitem__(self, index):
            delay("loader")
            return torch.ones(8)

    def train(rank):
        store = f"file://{os.path.abspath('store')}"
        distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
        model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(8, 8), Slow()))
        optimizer = torch.optim.SGD(model.parameters())
        for index, x in enumerate(torch.utils.data.DataLoader(Items())):
            delay("loop")
            if os.environ["EXTRA"] == "all_reduce":
                distributed.all_reduce(torch.ones(1))
            syncs = os.environ["EXTRA"] != "accumulation" or index % 4 == 3
            with contextlib.nullcontext() if syncs else model.no_sync():
                model(x).sum().backward()
            if syncs:
                optimizer.step()
        distributed.destroy_process_group()

    if "RANK" in os.environ:
        train(int(os.environ["RANK"]))
    else:
        import subprocess, sys
        again = [sys.executable, __file__]
        ranks = [subprocess.Popen(again, env={**os.environ, "RANK": rank}) for rank in "01"]
        sys.exit(any([rank.wait() for rank in ranks]))
"""


@pytest.mark.parametrize(
    ("place", "extra", "cause"),
    [
        ("forward", "accumulation", "1"),
        ("loader", "all_reduce", "DataLoader.next"),
        ("backward", "", "1 (backward)"),
        ("loop", "", "[no scope]"),
    ],
)
def test_explain_names_the_late_rank_and_its_cause(place, extra, cause):
    run(RANKS, "--trace", "run.opscope", PLACE=place, EXTRA=extra)
    explained = json.loads(command("explain", "run.opscope", "-f", "json").stdout)
    meeting = explained["ranks"][0]
    assert "rank 1" in meeting["last"] and meeting["slow_in"] == cause, explained["ranks"]
    report = opscope.load("run.opscope")
    assert report.row("gloo:all_reduce")["count"] >= 8
    if extra != "all_reduce":
        assert report.row("backward")["waited_ns"] > 0.3e9 > report.row("backward")["self_ns"]
