"""The holders of tensors on a GPU, with a stand-in for the caching allocator's library."""

import subprocess
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.skipif(torch.cuda._is_compiled(), reason="the real library is loaded")

STAND_IN = r"""
#include <stddef.h>
#include <stdint.h>
struct device { int8_t type, index; };
void report(void *, int64_t, size_t, size_t, struct device)
    __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");

void change(int index, uintptr_t address, int64_t size) {
#ifdef REPORTS
    report((void *)address, size, 0, 1 << 20, (struct device){1, index});
#endif
}
"""

PROGRAM = """
    import ctypes, opscope, torch

    change = ctypes.CDLL("./libc10_cuda.so").change
    change.argtypes = [ctypes.c_int, ctypes.c_uint64, ctypes.c_int64]

    class Model(torch.nn.Module):
        def forward(self):
            change(0, 4096, 512)
            change(0, 8192, 1024)
            change(0, 4096, -512)
            change(1, 4096, 2048)

    model = Model()
    with (
        opscope.torch.annotate(model, memory=True),
        torch.profiler.profile(profile_memory=True) as theirs,
        opscope.profile(gpu=False) as p,
    ):
        model()
    for row in p.report.memory:
        print(*(row[key] for key in ("device", "path", "tag", "live_bytes", "at_peak_bytes")))
    print([it.name() for it in theirs.profiler.kineto_results.events()].count("[memory]"))
    print(*p.report.warnings)
"""


@pytest.fixture
def beside_stand_in(script):
    def run(*flags):
        libraries = Path(torch.__file__).parent / "lib"
        link = [f"-L{libraries}", "-Wl,--no-as-needed", "-lc10", "-Wl,-z,relro,-z,now"]
        build = ["cc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", "libc10_cuda.so", *link]
        subprocess.run(build, input=STAND_IN, text=True, check=True)
        return script(PROGRAM).stdout.splitlines()

    return run


def test_each_block_has_its_device_and_holder_and_pytorch_still_hears_of_it(beside_stand_in):
    assert beside_stand_in("-DREPORTS") == [
        "cuda:0 Model activations 1024 1536",
        "cuda:1 Model activations 2048 2048",
        "4",
        "",
    ]


def test_an_allocator_that_cannot_be_watched_is_warned_of(beside_stand_in):
    assert beside_stand_in()[-1].endswith("so tensors on a GPU are not recorded")
