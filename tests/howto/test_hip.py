"""docs/guides/hip.md, with Debian's clang and HIP headers."""

import re

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import igl
from igl._formats.asm.bundles import device_object
from tools.pages import blocks

CMAKE, HIP, COMPILE, EXPORT, REBUILD, OLDER = (text for _, text in blocks("guides/hip.md"))
# Debian's device libraries are for an older clang, and its headers use a macro that 22 has dropped.
FLAGS = "-nogpulib -D__AMDGCN_WAVEFRONT_SIZE=64 -Wno-everything"
KERNELS = {"streams": "_ZN4demo6streamILi2EEEvPKfPfi", "rows": "_Z4rowsPKfPfi"}


def code_objects(folder):
    for stem, function in KERNELS.items():
        with (folder / "CMakeFiles" / "demo.dir" / f"{stem}.hip.o").open("rb") as stream:
            bundle = ELFFile(stream).get_section_by_name(".hip_fatbin").data()
        yield from ((function, device_object(bundle, stem, cpu)) for cpu in ("gfx90a", "gfx942"))


@pytest.mark.parametrize("clang", ["22", "19"])
def test_a_cmake_project(shell, tmp_path, clang):
    # CMake asks for a ROCm folder, and the build needs nothing from it.
    (package := tmp_path / "rocm/lib/cmake/hip-lang").mkdir(parents=True)
    (package / "hip-lang-config.cmake").write_text(
        "add_library(hip-lang::device INTERFACE IMPORTED)\n"
        "set(_CMAKE_HIP_DEVICE_RUNTIME_TARGET hip-lang::device)\n"
    )
    (toolchain := tmp_path / "toolchain.cmake").write_text(
        f"set(CMAKE_HIP_COMPILER_ROCM_ROOT {tmp_path}/rocm)\n"
        "set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)\n"
    )
    given = {"HIPCXX": f"clang++-{clang}", "HIPFLAGS": f"--rocm-path=/usr {FLAGS}"}
    given["CMAKE_TOOLCHAIN_FILE"] = str(toolchain)
    shell(CMAKE.partition("\n")[2].replace(" build", " plain"), **given)
    assert shell(CMAKE, **given).count("by the assembly route") >= 4
    tuned = list(code_objects(tmp_path / "build"))
    arguments = [np.arange(1536, dtype=np.float32) % 7, np.zeros(1024, np.float32), 3]
    for pair in zip(code_objects(tmp_path / "plain"), tuned, strict=True):
        clocks, results = [], []
        for function, code in pair:
            (path := tmp_path / "k.hsaco").write_bytes(code)
            clocks.append(igl.simulate(path, function=function).clocks)
            results.append(igl.run(path, arguments, function=function).arguments[1].tolist())
        assert clocks[1] < 0.95 * clocks[0] and results[0] == results[1]
    again = shell("cmake --build build --clean-first")
    assert "Building HIP" in again and "igl" not in again.replace(str(tmp_path), "")
    assert list(code_objects(tmp_path / "build")) == tuned


def test_one_kernel(shell, tmp_path):
    shell((HIP + COMPILE + EXPORT).replace("igl tune", "igl tune --budget 4"))
    assert not igl.verify(tmp_path / "gemm.hsaco").faults
    source = (tmp_path / "hinted.hip").read_text()
    hints = r"(?: *FOR\(.*\{\n(?: *GROUP\(.*\n)+ *\}\n){2}(?= *FENCE\(0\))"
    hinted, count = re.subn(hints, '#include "hints.inc"\n', source, count=1)
    (tmp_path / "hinted.hip").write_text(hinted)
    shell(f"rm gemm.hsaco\n{HIP}{REBUILD}")
    assert count == 1 and not igl.verify(tmp_path / "gemm.hsaco").faults


def test_an_older_rocm(shell, tmp_path):
    shell(HIP.replace("clang-22", "clang-19").replace("gemm.ll", "kernel.ll") + OLDER)
    assert not igl.verify(tmp_path / "kernel.hsaco").faults
