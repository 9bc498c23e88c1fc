"""Profiles Python and Rust in one tree. Run `pip install .` in this folder first."""

import tiny_engine
from tiny_engine import opscope


@opscope.profile_op(custom=True, name="Neuron")
def neuron(x: list[float], weights: list[float]) -> float:
    return tiny_engine.sigmoid([tiny_engine.dot(x, weights)])[0]


with opscope.profile("trace.json", gpu=False) as p:
    for _ in range(10):
        with opscope.scope("step"):
            neuron([1.0] * 1000, [0.001] * 1000)
print(p.report.tree())
