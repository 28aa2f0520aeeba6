import subprocess
import sys
from pathlib import Path

import pytest

from igl._base.tables import table_lines

TRAP = Path(__file__).parents[1] / "fixtures" / "traps" / "lds-dma.mir"


def test_cells_are_aligned_and_stay_as_they_are_on_any_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "10")
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert table_lines(("", "n"), [("[red]:smile:", 1), ("  注意\x1b", 100)]) == [
        "                n",
        "[red]:smile:    1",
        "  注意        100",
    ]


@pytest.mark.parametrize(("command", "has_table"), [("schedule", False), ("explain", True)])
def test_only_a_command_that_prints_a_table_imports_rich(command, has_table):
    python = [sys.executable, "-X", "importtime", "-m", "igl"]
    done = subprocess.run([*python, command, TRAP, "--mcpu", "gfx942"], capture_output=True)
    assert done.returncode == 0
    assert (b" rich.table\n" in done.stderr) == has_table
