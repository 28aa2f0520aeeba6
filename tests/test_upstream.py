"""`igl export --cpp` and `--lit`, with the real clang, llc and FileCheck."""

import importlib.util
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from regions import region

import igl
from igl._frontends.api.scheduling import checked_run
from igl._igrouplp.groups.masks import MASKS
from igl._igrouplp.solver.admit import admits
from igl._igrouplp.solver.problem import empty_fit, make_problem
from igl._igrouplp.solver.program import RuleProgram

CLANG = ("clang++-22", "-std=c++17", "-x", "c++", "-Wall", "-Werror")
INTERFACE = Path(__file__).with_name("iglp_interface.h")
FILECHECK = Path(importlib.util.find_spec("triton").origin).with_name("FileCheck")
EXPORTED = ("ck-v3", "ck-v4", "iglp0", "iglp3", "valu-spacing")
EVERYTHING = """
name: 2 many "things" \\
params:
  synced_instrs: 100000 * 100000 / 10000000000
  n: -7 / 2 + -7 % 4 + ceil_div(7, 2) + synced_instrs
classes: {ODD: [{opcode: v_cvt_*}, {mask: TRANS}], VALU: {mask: TRANS}}
require: [{that: 0 < n < nodes and not post_ra}]
groups:
  - {mask: ODD, size: "abs(-n) + (1 if count(ODD | DS) > 2 else 0)"}
  - {mask: VALU, except: ODD, size: 2, rules: [any: [IsFMA, {when: 0, IsNode: 3}, not: IsPipeExp]]}
  - {mask: MFMA, rules: [IsReachableFromPrevNthGroup: 2, {LessThanNSuccs: {size: 3}}]}
  - repeat: 2
    index: n
    groups:
      - {let: {n: n + 1}, mask: ALU, size: n, rules: [EnablesNthMFMA: n, OccursAfterExp]}
      - {mask: ALU|DS, when: n == 1, size: "max(1, 2, 3)", rules: [IsSuccOfPrevNthGroup: 1]}
"""
HARNESS = """
#include <cstdio>
bool SIInstrInfo::isMFMAorWMMA(const MachineInstr &MI) { return MI.Masks & 8; }
bool SIInstrInfo::isTRANS(const MachineInstr &MI) { return MI.Masks & 1024; }
bool SchedGroup::canAddSU(SUnit &SU) const { return SU.getInstr()->Masks & int(Mask); }
const char *Names[] = {@NAMES};
StringRef SIInstrInfo::getName(unsigned Opcode) const { return Names[Opcode]; }
int main() {
  MachineMemOperand Access{4};
  std::vector<MachineInstr> Code = {@CODE};
  ScheduleDAGInstrs DAG;
  SIInstrInfo TII;
  for (unsigned N = 0; N < Code.size(); ++N) DAG.SUnits.push_back({N, &Code[N], {}});
  for (auto [Pred, Succ] : std::vector<std::pair<int, int>>{@EDGES})
    DAG.SUnits[Pred].Succs.push_back({&DAG.SUnits[Succ], SDep::Data});
  for (IGLPStrategy *Strategy : std::vector<IGLPStrategy *>{@STRATEGIES}) {
    DenseMap<int, SUnitsToCandidateSGsMap> Instrs;
    DenseMap<int, SmallVector<SchedGroup, 4>> Groups;
    Strategy->applyIGLPStrategy(Instrs, Groups, AMDGPU::SchedulingPhase::Initial);
    for (SchedGroup &Group : Groups[0]) {
      printf("%d:", *Group.MaxSize);
      for (SUnit &SU : DAG.SUnits)
        if (Group.canAddSU(SU) &&
            (Group.Rules.empty() || Group.Rules[0]->apply(&SU, {}, Groups[0])))
          printf("%d,", SU.NodeNum);
      printf(" ");
    }
    puts("");
  }
}
"""
LOOP = region(
    *("a = load", "b = load", "c = read", "d = exp c", "e = cvt d", "f = mfma e", "g = fma a"),
    *("h = exp g", "i = mfma h f", "j = add b", "k = write j", "l = mov", "m = mfma l", "n = read"),
)


def test_the_cpp_makes_the_groups_that_igl_makes(tmp_path):
    """Each group has the same size, and takes the same nodes while the pipeline is empty."""
    strategies = [*map(igl.load_strategy, EXPORTED), igl.parse_strategy(EVERYTHING)]
    wanted, graphs = [], []
    for strategy in strategies:
        plan = checked_run(LOOP, strategy, igl.Options(block=1)).functions[0].plan
        dag, groups = plan.bases[-1], plan.mutations[-1].expansion.groups
        problem = make_problem(dag, [groups], RuleProgram(dag))
        fit, nodes = empty_fit(dag, problem), problem.items["node"].tolist()
        taken = [
            [n for i, n in enumerate(nodes) if group.candidates[n] and admits(problem, fit, i, at)]
            for at, group in enumerate(groups)
        ]
        listed = ("".join(f"{node}," for node in members) for members in taken)
        wanted.append([f"{group.size}:{text}" for group, text in zip(groups, listed, strict=True)])
    igl.schedule(LOOP, igl.mutation(lambda graph: graphs.append(graph)), igl.Options(block=1))
    nodes, texts = graphs[0].nodes, list(map(igl.export_cpp, strategies))
    names = [
        "V_CVT_F16_F32_e32",
        "",
        "V_FMA_F32_e64",
        "",
        "V_ADD_F32_e32",
        *(n.opcode for n in nodes),
    ]
    masks = {n: sum(bit for name, bit in MASKS.items() if n.matches(name)) for n in nodes}
    code = (f"{{{names.index(node.opcode)}, {masks[node]}, {{8}}, {{&Access}}}}" for node in nodes)
    parts = {
        "@NAMES": (f'"{name}"' for name in names),
        "@CODE": code,
        "@EDGES": (
            f"{{{e.pred.number}, {e.succ.number}}}" for e in graphs[0].edges() if e.kind == "Data"
        ),
        "@STRATEGIES": (
            f"new {re.search('^class (.*) final', t, re.M)[1]}(&DAG, &TII)" for t in texts
        ),
    }
    source = "".join(texts) + re.sub("@[A-Z]+", lambda key: ", ".join(parts[key[0]]), HARNESS)
    command = [*CLANG, "-include", INTERFACE, "-", "-o", tmp_path / "groups"]
    subprocess.run(command, input=source, text=True, check=True)
    printed = subprocess.run(tmp_path / "groups", capture_output=True, text=True, check=True).stdout
    assert [line.split() for line in printed.splitlines()] == wanted


@pytest.mark.parametrize("strategy", igl.list_strategies(), ids=lambda strategy: strategy.name)
def test_what_cannot_be_expressed_is_named(strategy, igl_cli):
    outcome = igl_cli("export", "--cpp", "-s", strategy.name)
    if strategy.name in EXPORTED:
        assert outcome.status == 0 and "public IGLPStrategy" in outcome.stdout
    else:
        assert outcome.status == 2 and "C++ cannot be written for the analysis" in outcome.stderr


def test_each_obstacle_is_named():
    text = "groups: [{mask: LDSDMA}, {asm: v_*}, {mask: VMEM, rules: [VMEMSize]}]"
    with pytest.raises(igl.IglError, match=r"LDSDMA.*'asm'.*VMEMSize"):
        igl.export_cpp(igl.parse_strategy(text))
    with pytest.raises(igl.IglError, match="Python code"):
        igl.export_cpp(igl.mutation(lambda graph: None))


def passes(test, path, toolchain):
    path.write_text(test)
    llc, _ = re.match(r"# RUN: llc (.*) \| (FileCheck %s)", test).groups()
    words = [toolchain.llc, *(word.replace("%s", str(path)) for word in shlex.split(llc))]
    printed = subprocess.run(words, capture_output=True, check=True).stdout
    return not subprocess.run([FILECHECK, path], input=printed, capture_output=True).returncode


@pytest.mark.parametrize(
    ("kernel", "strategy"),
    [("triton_gemm_f16", "iglp0"), ("iree_attn", "iglp3"), ("clang_gemm2sync", None)],
)
def test_the_lit_test_passes_with_llc_and_can_fail(
    kernel, strategy, kernel_mir, toolchain, tmp_path
):
    test = igl.export_lit(igl.parse(kernel_mir(kernel)), strategy)
    assert passes(test, tmp_path / "test.mir", toolchain)
    without = re.sub(r"^ +(IGLP_OPT|SCHED_GROUP_BARRIER).*\n", "", test, flags=re.M)
    without = re.sub(r"^# CHECK.*(IGLP_OPT|SCHED_GROUP_BARRIER).*\n", "", without, flags=re.M)
    assert not passes(without, tmp_path / "test.mir", toolchain)


def test_a_new_strategy_gets_the_next_number(igl_cli):
    outcome = igl_cli(
        "export", "--lit", "-", "-s", "ck-v4", "--block", 1, "--mcpu", "gfx942", stdin=LOOP.mir
    )
    assert outcome.stdout.count("IGLP_OPT 4") == 2  # The hint, and its check.
    assert igl_cli("export", "--cpp", "--lit", "-s", "ck-v4").status == 2
