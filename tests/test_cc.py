"""`igl cc`, with the real clang."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from hip import FIXTURES

import igl
from igl._formats.asm.bundles import device_object
from igl._formats.asm.disassembly import disassemble
from igl._frontends.cc.launcher import Launcher

pytestmark = pytest.mark.xdist_group("cc")

CLANG = ("clang-22", "-x", "hip", "-std=c++20", "-O3", "-nogpulib", "-nogpuinc")
CPUS = ("gfx90a", "gfx942")
BUILD = (*CLANG, *(f"--offload-arch={cpu}" for cpu in CPUS), "-c", "streams.hip")


def cc(folder, *words):
    command = [sys.executable, "-m", "igl", "cc", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cc")
    for name in ("streams.hip", "device.h"):
        shutil.copy(FIXTURES / "sources" / name, folder)
    subprocess.run([*BUILD, "-o", "k.o", "-MD"], cwd=folder, check=True)
    for name in ("k.o", "k.d"):
        (folder / name).rename(folder / f"plain-{name}")
    flags = ("--tune", "--budget", "2", "--store", "tuned", "--function", "*stream<2>")
    done = cc(folder, *flags, "--report", "report", *BUILD, "-o", "k.o", "-MD")
    assert done.returncode == 0, done.stderr
    return folder, done


def device_code(path):
    with path.open("rb") as stream:
        return ELFFile(stream).get_section_by_name(".hip_fatbin").data()


def test_the_object_holds_the_tuned_code_for_each_gpu(project, tmp_path):
    folder, done = project
    assert len(re.findall(r"stream<2>.* for gfx9\w+: .* by the assembly route", done.stderr)) == 2
    assert (folder / "k.d").read_text() == (folder / "plain-k.d").read_text()
    arguments = [np.arange(1536, dtype=np.float32) % 7, np.zeros(1024, np.float32), 3]

    for cpu in CPUS:
        clocks, results = [], []
        for name in ("plain-k.o", "k.o"):
            (path := tmp_path / "k.hsaco").write_bytes(
                device_object(device_code(folder / name), name, cpu)
            )
            function = "_ZN4demo6streamILi2EEEvPKfPfi"
            clocks.append(igl.simulate(path, function=function).clocks)
            results.append(igl.run(path, arguments, function=function).arguments[1].tolist())
            assert not igl.verify(path).faults
        assert clocks[1] < 0.95 * clocks[0] and results[0] == results[1]


def test_a_rebuild_gives_the_same_bytes_and_names_each_miss_once(project):
    folder, _ = project
    tuned = (folder / "k.o").read_bytes()
    done = cc(folder, "--store", "tuned", *BUILD, "-o", "k.o", "-MD")
    assert (done.returncode, (folder / "k.o").read_bytes()) == (0, tuned)
    assert len(done.stderr.splitlines()) == done.stderr.count("stream<1>(") == len(CPUS)


def test_the_summary_links_to_each_report(project, igl_cli):
    outcome = igl_cli("summary", project[0] / "report", "--html")
    assert "scheduled 2 of 6 kernels" in outcome.stdout and "it has no MFMA" in outcome.stdout
    page = (project[0] / "report" / "index.html").read_text()
    links = re.findall(r'<a href="(.*?)">', page)
    assert len(links) == 6 and all((project[0] / "report" / link).exists() for link in links)
    assert "stream&lt;2&gt;" in page


@pytest.mark.parametrize(
    ("flags", "note"),
    [
        ("-fgpu-rdc", "with -fgpu-rdc"),
        ("-MJ cdb.json", "with -MJ"),
        ("-O0", "is not optimised"),
        ("-E", None),
        ("-Wl,unused -DLDS=x", None),
        ("-Wl,unused -include missing.h", None),
        ("--no-such-flag", None),
    ],
)
def test_status_diagnostics_and_output_are_the_compilers(flags, note, project):
    folder, output = project[0], project[0] / "other.o"
    command, seen = (
        [*CLANG, "--offload-arch=gfx942", "-c", "streams.hip", "-cuid=1", *flags.split()],
        [],
    )
    for launcher in ([], [sys.executable, "-m", "igl", "cc", "--store", "none", "--function", "x"]):
        output.unlink(missing_ok=True)
        words = [*launcher, *command, "-o", output]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
        theirs = [line for line in done.stderr.splitlines() if not line.startswith("igl: ")]
        made = output.exists() and output.read_bytes()
        if made and flags.startswith("-Wl"):  # By way of assembly, it has a few more symbols.
            made = disassemble(device_object(device_code(output), "k", "gfx942"), "k").text
        seen.append((done.returncode, theirs, made))
    assert seen[0] == seen[1]
    assert note in done.stderr if note else "igl: " not in done.stderr


@pytest.mark.parametrize(
    ("flags", "warns"), [("-O3", False), ("-O3 -Xclang -disable-llvm-passes", True), ("-O0", True)]
)
def test_unoptimised_bitcode_gets_a_warning(flags, warns, tmp_path):
    device = ("--offload-device-only", "--offload-arch=gfx942", "-emit-llvm", "-c", "-o", "k.bc")
    source = FIXTURES / "sources" / "streams.hip"
    subprocess.run([*CLANG, *flags.split(), *device, source], cwd=tmp_path, check=True)
    warnings = igl.schedule(tmp_path / "k.bc").warnings
    assert any("is not optimised" in warning for warning in warnings) == warns


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("true", "nothing to apply"),
        ("--budget 1 true", "--budget needs --tune"),
        ("--store s no-such-compiler", "cannot run no-such-compiler"),
    ],
)
def test_bad_usage(words, message, igl_cli):
    outcome = igl_cli("cc", *words.split())
    assert outcome.status == 2 and message in outcome.stderr


def test_a_cxx_name_that_no_demangler_can_read_is_told(monkeypatch):
    warnings = []
    launcher = Launcher(None, None, ["gemm", "_Z4copyPf"], print, warnings.append, print)
    assert launcher._selects("_Z4gemmPDF16_") and not launcher._selects("_Z4convPf")
    monkeypatch.setattr("igl._base.toolchain._DEMANGLERS", ())
    assert launcher._selects("_Z4copyPf") and not launcher._selects("plain") and not warnings
    assert not launcher._selects("_Z4gemmPDF16_")
    assert "install llvm-cxxfilt" in warnings[0]
