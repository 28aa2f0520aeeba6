"""A user's program on the stand-in GPU. It prints a digest of the last code that it launches."""

import hashlib
import io
import os
import runpy
import sys
import traceback

import torch
from elftools.elf.elffile import ELFFile

sys.path.append(os.environ["CHECKOUT"])
from tools import cpu_driver

CASE = os.environ.get("CASE")
if store := os.environ.get("STORE"):
    import igl

    igl.use_store(store)


def launch(call):
    if any(frame.name == "_bench" for frame in traceback.extract_stack()):  # The autotuner's.
        plain.add(call.code)
    cpu_driver.execute(call)
    if CASE == "wrong" and call.code not in plain:
        call.arguments[2][0, 0] += 1


def time(call):
    return cpu_driver.modelled_time(call) * (9 if CASE == "slow" and call.code not in plain else 1)


plain = set()
driver = cpu_driver.CpuDriver("gfx942", launch, time)
if CASE == "compile":
    from torch._inductor.template_heuristics import triton as heuristics

    def layer(a, b):
        return torch.relu(a @ b) + 1

    tiles = [(128, 128, depth, 1, 4) for depth in (16, 32)]
    heuristics.CPUMMTemplateConfigHeuristic().mm_configs = [
        heuristics.GemmConfig(*tile) for tile in tiles
    ]
    a, b = torch.randint(-3, 4, (128, 1024)).float(), torch.randint(-3, 4, (1024, 128)).float()
    with cpu_driver.under_inductor(driver):
        found = torch.compile(layer, mode="max-autotune-no-cudagraphs")(a, b)
    assert torch.equal(found, layer(a, b))
else:
    runpy.run_path("fixtures/sources/triton_train.py")["main"]("cpu")
text = ELFFile(io.BytesIO(driver.calls[-1].code)).get_section_by_name(".text").data()
sys.stdout.write(f"launched {hashlib.sha256(text).hexdigest()}\n")
