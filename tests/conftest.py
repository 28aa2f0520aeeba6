import functools
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

from igl._base.jit import waiting_for_code
from igl._base.toolchain import find_toolchain
from igl._formats.ir.lower import run_llvmlite
from igl._frontends.cli import cli
from tools import corpus


@pytest.fixture(scope="session", autouse=True)
def machine_code():
    """The tests are of the compiled kernels, so they wait for any that is missing."""
    with waiting_for_code():
        yield


def pytest_addoption(parser):
    parser.addoption("--update-goldens", action="store_true", help="rewrite the golden files")


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def igl_cli():
    """Run a command in this process. An exception that escapes the CLI fails the test."""

    def run(*arguments, stdin=None):
        result = CliRunner().invoke(cli, list(map(str, arguments)), stdin, catch_exceptions=False)
        return Outcome(result.exit_code, result.stdout, result.stderr)

    return run


@pytest.fixture(scope="session")
def toolchain():
    return find_toolchain()


@pytest.fixture(scope="session")
def kernel_mir():
    """The MIR of a corpus kernel, by the start of its name."""

    @functools.cache
    def lower(prefix, variant="default", post_ra=False):
        path = corpus.kernel(prefix)
        ir = corpus.variant(path.read_text(), variant).encode()
        stop = "postmisched" if post_ra else "machine-scheduler"
        return run_llvmlite(ir, path.name, None, [f"-stop-before={stop}"])[0]

    return lower
