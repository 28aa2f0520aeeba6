"""A user's launches on the stand-in GPU, each of a kind that a careless trial would spoil.

usage: python launches.py CASE...    It writes what became of each to results.json.
"""

import collections
import json
import os
import sys
import threading
from pathlib import Path

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import igl
from igl._store.edits import Edit
from igl._store.result import Result, Verdict
from igl._tune import stored

sys.path.append(os.environ["CHECKOUT"])
from tools import cpu_driver

Operands = collections.namedtuple("Operands", "a b rest")
USER, MARK = os.getpid(), b"\x03\x00\x8f\xbf"  # The encoding of s_setprio 3.


@triton.jit
def add_product(a, b, c):
    square = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(c + square, tl.load(c + square) + tl.dot(tl.load(a + square), tl.load(b + square)))


@triton.jit
def nested(operands):
    add_product(operands.a, operands.b, operands.rest[1])


@triton.jit
def described(a, b, c):
    c.store([0, 0], c.load([0, 0]) + tl.dot(a.load([0, 0]), b.load([0, 0])))


@triton.jit
def tabled(a, b, table):
    add_product(a, b, tl.load(table).to(tl.pointer_type(tl.float32)))


@triton.jit
def numbered(a, b, address):
    add_product(a, b, address.to(tl.pointer_type(tl.float32)))


@triton.jit
def counted(a, b, c, counter):
    """A second launch on the same counter would write far outside `c`."""
    add_product(a, b, c + tl.atomic_add(counter, 1) * (1 << 20))


def search(kernel, *_):
    """A real search is slow, and finds nothing in these. This marks the code, harmlessly."""
    end = kernel.code.index("\ts_endpgm")
    return Result(Verdict("assembly", None, 1, 2, 1), [Edit(end, end, [("\ts_setprio 3", None)])])


def launch(call):
    is_trial, is_tuned = os.getpid() != USER, MARK in call.code
    if is_trial:
        pointers = [tensor.data_ptr() for tensor in filter(torch.is_tensor, call.arguments)]
        Path("trial.json").write_text(json.dumps([address - pointers[0] for address in pointers]))
        if case == "crash" and is_tuned:
            os.abort()
        if case == "memory":
            raise torch.OutOfMemoryError("HIP out of memory")
        if case == "killed":
            os.kill(USER, 9)
            os._exit(0)
    if case not in ("table", "number"):  # The interpreter knows no address of the host's.
        cpu_driver.execute(call)
    if (case == "wrong" and is_tuned) or (case == "atomics" and is_trial):
        call.arguments[2][0, 0] += 1 + int.from_bytes(os.urandom(2))


def time(call):
    return 2.0 if (MARK in call.code) == (case == "slow") else 1.0


def run(a, b, c):
    if case == "tuple":
        nested[(1,)](Operands(a, triton.reinterpret(b.view(torch.int32), tl.float32), (1, c)))
    elif case == "descriptor":
        described[(1,)](*(TensorDescriptor.from_tensor(tile, [16, 16]) for tile in (a, b, c)))
    elif case == "table":
        tabled[(1,)](a, b, torch.tensor([c.data_ptr()]))
    elif case == "number":
        numbered[(1,)](a, b, c.data_ptr())
    elif case == "counter":
        counted[(1,)](a, b, c, torch.zeros(1, dtype=torch.int32))
    elif case == "views":  # Two storages that overlap.
        add_product[(1,)](a, torch.from_dlpack(b), c)
    else:
        compiled = add_product.warmup(a, b, c, grid=(1,))
        if case == "stream":
            compiled[(1, 1, 1)](a, b, c, stream=7)
        elif case == "threads":
            others = [(a, b, output) for output in (c, c.clone())]
            threads = [threading.Thread(target=add_product[(1,)], args=call) for call in others]
            for step in (threading.Thread.start, threading.Thread.join):
                list(map(step, threads))
        elif case != "unlaunched":
            add_product[(1,)](a, b, c)


stored.tune_kernel = search
driver, results = cpu_driver.CpuDriver("gfx942", launch, time), {}
for case in sys.argv[1:]:
    memory = torch.ones(4, 16, 16)
    options = json.loads(os.environ["OPTIONS"].replace("CASE", case))
    Path("trial.json").write_text("null")
    driver.calls.clear()
    add_product.device_caches.clear()  # Triton 3.6 would not compile it again.
    with igl.schedule_triton(**options) as kernels:
        run(*memory[1:])
    (kernel,) = kernels
    results[case] = {
        "memory": [tile.unique().tolist() for tile in memory],
        "tuned": [MARK in call.code for call in driver.calls],
        "offsets": json.loads(Path("trial.json").read_text()),
        **{key: getattr(kernel, key) for key in ("trial", "reason", "untried", "cached")},
    }
Path("results.json").write_text(json.dumps(results))
