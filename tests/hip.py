"""Real clang and llc, as a HIP user runs them."""

import subprocess
from pathlib import Path

from igl._backend.build import SCHEDULERS_OFF
from igl._backend.llc import backend

FIXTURES = Path(__file__).parents[1] / "fixtures"


def hip_to_ir(source, cpu, *flags):
    return hip_to_assembly(source, cpu, "-emit-llvm", *flags)


def hip_to_assembly(source, cpu, *flags):
    """Compile a file, or text, for the device."""
    text = isinstance(source, str)
    command = ["clang-22", "-x", "hip", "-std=c++20", "--offload-device-only"]
    command += ["-nogpulib", "-nogpuinc", "-O3", "-S", f"--offload-arch={cpu}"]
    command += [f"-I{FIXTURES / 'sources'}", *flags, "-" if text else source, "-o", "-"]
    return _output(command, source if text else None)


def plain_llc(toolchain, text, cpu, *flags):
    return _output([toolchain.llc, "-O3", f"-mcpu={cpu}", *flags, "-o", "-"], text)


def allocated(toolchain, mir, cpu):
    """Return MIR with its registers allocated, and in the same order."""
    llc = backend.Llc(toolchain, cpu)
    flags = ["-start-before=machine-scheduler", *SCHEDULERS_OFF]
    text = llc._text(llc._ready(mir, flags, False), [*flags, "-stop-before=postmisched"])
    return backend.repaired(text, post_ra=True).text()


def _output(command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
