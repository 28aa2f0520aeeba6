"""All the code that `tune` writes, LLVM's own included, has passed the gate."""

import json
import re
from dataclasses import replace

import pytest
from hip import FIXTURES, hip_to_ir
from tune_kernels import ATTENTION

import igl
from igl._backend.gate import RefusedCode
from igl._backend.llc.backend import Llc
from igl._opt.search.figures import Figures

QUICK = ("--steps", 100, "--jobs", 1)


def case_ir(name, folder):
    source = FIXTURES / "cases" / f"{name}.hip"
    path = folder / "in.ll"
    flags = re.findall(r"flags: (\S+)", source.read_text())
    path.write_text(hip_to_ir(source, re.search(r"mcpu: (\w+)", source.read_text())[1], *flags))
    return path


def spoil(monkeypatch, pattern, replacement, *, default):
    """Edit the code of LLVM's default, or else that of every candidate."""
    compile_mir, unedited = Llc.compile_mir, igl.read(ATTENTION).backend_mir()

    def spoiled(self, mir, **options):
        build = compile_mir(self, mir, **options)
        if options.get("schedulers") if default else mir != unedited:
            assembly, count = re.subn(pattern, replacement, build.assembly)
            assert count
            return replace(build, assembly=assembly)
        return build

    monkeypatch.setattr(Llc, "compile_mir", spoiled)


@pytest.mark.parametrize("kind", ["s", "hsaco"])
def test_a_fault_of_llvms_default_is_mended_and_reported(kind, igl_cli, tmp_path, monkeypatch):
    monkeypatch.setattr(Figures, "beats", lambda *_: False)
    output, source = tmp_path / f"out.{kind}", case_ir("wrong-store-data", tmp_path)
    outcome = igl_cli("tune", source, "-o", output, *QUICK, "--json", "-")
    (kernel,) = json.loads(outcome.stdout)["kernels"]
    assert outcome.status == 0 and not kernel["improved"]
    assert not igl.verify(output).faults
    (warning,) = (warning for warning in kernel["warnings"] if "added `s_nop" in warning)
    assert warning.endswith("(rule store-data); the plain compile has this fault too")
    assert warning in outcome.stderr


def test_a_fault_of_a_candidate_is_mended_before_it_is_judged(monkeypatch):
    spoil(monkeypatch, r"\ts_waitcnt lgkmcnt\(\d\)\n", "", default=False)
    monkeypatch.setattr(Figures, "beats", lambda *_: True)
    monkeypatch.setattr("igl._tune.search._Search._search_final_code", lambda *_: None)
    tuned = igl.tune(ATTENTION, steps=100, allow_spills=True)
    assert tuned.improved and tuned._choice.code.build.mends
    assert not tuned._choice.order.build.mends
    compiled = tuned.compile()
    assert "added by igl" in compiled.assembly
    assert any(warning.startswith("added `s_waitcnt lgkmcnt") for warning in compiled.warnings)
    assert not any("plain compile" in warning for warning in compiled.warnings)


def test_a_candidate_that_the_gate_refuses_is_dropped(monkeypatch):
    spoil(monkeypatch, "v_exp_f32", "v_log_f32", default=False)
    tuned = igl.tune(ATTENTION, steps=100, allow_spills=True)
    assert tuned.summary["best"]["origin"] == "LLVM's default" and tuned.summary["lost"]
    assert "v_log_f32" not in tuned.compile().assembly


def test_a_default_that_cannot_be_mended_is_refused(monkeypatch):
    spoil(monkeypatch, r"next_free_vgpr \d+", "next_free_vgpr 1", default=True)
    with pytest.raises(RefusedCode, match="the plain compile has this fault too"):
        igl.tune(ATTENTION, steps=100)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("lost-debug-stack-slot", "on its own, llc would"),
        ("wrong-store-data", "which mends a fault of llc (rule store-data)"),
    ],
)
def test_mir_output_says_when_it_needs_igl_compile(case, words, igl_cli, tmp_path):
    outcome = igl_cli("tune", case_ir(case, tmp_path), "-o", tmp_path / "out.mir", *QUICK)
    assert outcome.status == 0
    assert "compile this MIR with `igl compile`" in outcome.stderr and words in outcome.stderr
