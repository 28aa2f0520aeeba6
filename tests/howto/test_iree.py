"""docs/guides/iree.md, on the release that it names."""

import igl
from tools.pages import blocks


def test_the_module_holds_the_tuned_kernel(shell, tmp_path):
    commands = "".join(text for _, text in blocks("guides/iree.md"))
    assert "substituted with object file" in shell(
        commands.replace("igl tune", "igl tune --budget 6")
    )
    tuned = (tmp_path / "matmul.hsaco").read_bytes()
    assert tuned in (tmp_path / "scheduled.vmfb").read_bytes()
    assert tuned not in (tmp_path / "plain.vmfb").read_bytes()
    (plain,) = tmp_path.glob("dump/*.rocmasm")
    assert igl.simulate(tuned).clocks < 0.95 * igl.simulate(plain).clocks
