"""How a numba kernel comes to be machine code, and what happens while it is not."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
KERNELS = """
from igl._base.jit import kernel

@kernel
def third(values):
    return values[2]
"""
CALL = """
import contextlib, sys, numpy, kernels
from igl._base.jit import waiting_for_code
{before}
with {context}:
    value = kernels.third(numpy.arange(3)[:{length}])
way = "compiled" if "numba" in sys.modules else "loaded" if kernels.third.loaded else "Python"
print(value, way)
"""


@pytest.fixture
def call(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)

    def run(waits=False, length=3, before="", **settings):
        context = "waiting_for_code()" if waits else "contextlib.nullcontext()"
        script = CALL.format(before=before, context=context, length=length)
        folders = {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": f"{ROOT}:{tmp_path}"}
        return subprocess.run(
            [sys.executable, "-c", script],
            env=os.environ | folders | settings,
            capture_output=True,
            text=True,
        )

    return run


def test_a_kernel_runs_as_python_until_the_background_has_compiled_it(call, tmp_path):
    first = call()
    assert (first.stdout, first.stderr) == ("2 Python\n", "")
    for _ in range(3000):
        if list(tmp_path.rglob("*.code")):
            break
        time.sleep(0.1)
    assert call().stdout == "2 loaded\n"


def test_code_is_not_used_if_it_is_damaged_or_for_something_else(call, tmp_path):
    assert call(waits=True, length=2).stdout == "2 compiled\n"  # numba checks no index.
    assert call(waits=True).stdout == "2 loaded\n"
    assert "IndexError" in call(waits=True, length=2, NUMBA_BOUNDSCHECK="1").stderr

    no_background = "from igl._base.jit import supply; supply._order = lambda *_: True\n"
    another_cpu = no_background + "supply.host_cpu = lambda: ('another', '')"
    assert call(before=another_cpu).stdout == "2 Python\n"
    assert call(before=no_background).stdout == "2 loaded\n"
    for path in tmp_path.rglob("*.code"):
        path.write_bytes(path.read_bytes()[:-20])
    assert call(before=no_background).stdout == "2 Python\n"


def test_a_full_disk_under_the_cache_costs_only_the_cache(call, tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    result = call(before=full)
    assert result.stdout == "2 compiled\n"
    assert "set NUMBA_CACHE_DIR" in result.stderr
    assert not list((tmp_path / "igl").iterdir())


def test_python_and_machine_code_give_the_same_bytes():
    kernel = ROOT / "fixtures" / "kernels" / "iree_matmul_f16-4096x4096x4096_gfx942.ll"
    words = [sys.executable, "-m", "igl", "schedule", kernel]
    compiled, plain = (
        subprocess.check_output(words, env=os.environ | {"NUMBA_DISABLE_JIT": off}) for off in "01"
    )
    assert compiled == plain
