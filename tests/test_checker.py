"""The checker on small functions that are reordered and edited by hand."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from igl._base.files import from_text
from igl._check.mir.compare import MAX_VIOLATIONS, violations
from igl._check.mir.pairing import Violation
from igl._formats.ir.lower import ir_to_mir
from igl._formats.mir.model import Module
from igl._formats.mir.reader import parse_module

FIXTURES = Path(__file__).parent.parent / "fixtures"
TRAPS = sorted((FIXTURES / "traps").glob("*.mir"))

HEAD = """\
--- |
  target triple = "amdgcn-amd-amdhsa"
  @a = addrspace(3) global [64 x i32] poison
  @b = addrspace(3) global [64 x i32] poison
  define amdgpu_kernel void @f(ptr addrspace(3) %p, ptr addrspace(3) %q, ptr addrspace(1) %g) #0 {
    %p4 = getelementptr i8, ptr addrspace(3) %p, i32 4
    %p8 = getelementptr i32, ptr addrspace(3) %p, i32 2
    %a4 = getelementptr i8, ptr addrspace(3) @a, i32 4
    %either = select i1 poison, ptr addrspace(3) @a, ptr addrspace(3) @b
    ret void
  }
  attributes #0 = { "target-cpu"="gfx942" }
  !0 = distinct !{!0}
  !1 = distinct !{!1, !0}
  !2 = distinct !{!2, !0}
  !3 = !{!1}
  !4 = !{!2}
  !5 = !{!1, !2}
...
---
name: f
tracksRegLiveness: true
registers:
  - { id: 0, class: vgpr_32 }
  - { id: 1, class: vreg_64_align2 }
  - { id: 2, class: vgpr_32 }
  - { id: 3, class: vgpr_32 }
  - { id: 4, class: sgpr_128 }
stack:
  - { id: 0, type: spill-slot, size: 4 }
  - { id: 1, type: spill-slot, size: 4 }
body: |
  bb.0:
"""
END = "S_ENDPGM 0"


def mir(*lines: str) -> str:
    body = (f"{'  ' if line.startswith('bb.') else '    '}{line}\n" for line in lines)
    return HEAD + "".join(body) + "...\n"


@cache
def parsed(text: str) -> Module:
    return parse_module(from_text(text, ""))


def check(before: str, after: str) -> list[Violation]:
    return violations(
        replace(parsed(before), source=from_text(before, "before.mir")),
        replace(parsed(after), source=from_text(after, "after.mir")),
    )


def kinds(before: str, after: str) -> set[str]:
    return {violation.kind for violation in check(before, after)}


def swapped(first: str, second: str, *rest: str, above: tuple[str, ...] = ()) -> set[str]:
    return kinds(mir(*above, first, second, *rest, END), mir(*above, second, first, *rest, END))


def mov(target: str, source: object = 0) -> str:
    return f"{target} = V_MOV_B32_e32 {source}, implicit $exec"


def use(operand: str) -> str:
    return f"KILL {operand}"


def bundle(header: str, *members: str) -> str:
    return "\n    ".join([f"BUNDLE {header} {{", *members, "}"])


def moved_above(text: str, mover: str, target: str) -> tuple[str, bool]:
    """Put one line of a body above another. Also say whether it was below before."""
    head, _, body = text.partition("\nbody:")
    lines = body.split("\n")
    source, goal = (next(i for i, x in enumerate(lines) if word in x) for word in (mover, target))
    lines.insert(goal, lines.pop(source))
    return head + "\nbody:" + "\n".join(lines), source > goal


@pytest.mark.parametrize("trap", TRAPS, ids=lambda path: path.stem)
def test_every_keep_line_of_a_trap_is_enforced(trap: Path) -> None:
    text = trap.read_text()
    assert check(text, text) == []
    pairs = re.findall(r"^# KEEP: (.*) << (.*)$", text, re.MULTILINE)
    assert pairs
    for first, second in pairs:
        after, was_below = moved_above(text, second, first)
        assert was_below
        assert kinds(text, after) & {"value", "memory", "side-effect", "boundary"}, (first, second)


@pytest.mark.parametrize(
    ("trap", "mover", "target", "expected"),
    [
        ("fence-and-barrier", "V_ADD_U32", "DS_WRITE", set()),
        ("flat-may-be-lds", "GLOBAL_LOAD", "DS_WRITE", set()),
        ("fp-exception", "V_MUL_F32", "DS_WRITE", set()),
        ("lane-overwrite", "V_OR_B32", "DS_WRITE", set()),
        ("offset-overlap", "DS_READ_B64", "DS_WRITE", set()),
        ("postra-tuple-and-kill", "V_ADD_U32", "DS_WRITE", {"killed"}),
        ("undef-subreg-swap", "DS_READ", "V_ADD_U32", {"undef"}),
    ],
)
def test_a_traps_move_lacks_at_most_its_repair(
    trap: str, mover: str, target: str, expected: set[str]
) -> None:
    text = (FIXTURES / "traps" / f"{trap}.mir").read_text()
    assert kinds(text, moved_above(text, mover, target)[0]) == expected


def test_a_real_kernel_may_lose_flags_and_tags_but_not_its_order() -> None:
    path = FIXTURES / "kernels" / "iree_conv_f16-2x64x64x320x320_gfx942.ll"
    text = ir_to_mir(path.read_bytes(), path.name)
    bare = re.sub(r"\b(?:dead|killed) |, mmra !\d+", "", text)
    assert bare != text
    assert check(text, bare) == []
    early = re.sub(r"( +S_BARRIER\n)( +ATOMIC_FENCE.*\n)", r"\2\1", text)
    assert kinds(text, early) == {"side-effect"}


def test_a_violation_names_both_instructions_and_points_at_the_operand() -> None:
    [violation] = check(
        mir(mov("%0"), use("%0"), mov("%0", 1), END), mir(mov("%0"), mov("%0", 1), use("%0"), END)
    )
    assert (violation.kind, violation.function, violation.block) == ("value", "f", 0)
    assert str(violation) == (
        "after.mir:36:10: error: KILL (line 36) reads %0 from V_MOV_B32_e32 (line 35), "
        "but read it from V_MOV_B32_e32 (line 34) before\n"
        "    KILL %0\n"
        "         ^^"
    )


def test_a_flood_is_cut_short_and_says_so() -> None:
    def blocks(value: int) -> str:
        lines = (x for n in range(1, 9) for x in (*[mov("%0", value)] * 30, f"bb.{n}:"))
        return mir(*lines, END)

    found = check(blocks(0), blocks(1))
    assert len(found) == MAX_VIOLATIONS
    assert found[-1].message.count("not shown") == 1


TWO_BLOCKS = mir(
    "successors: %bb.1", "liveins: $vgpr0", "%7:sreg_32 = S_MOV_B32 0", "bb.1:", use("%7"), END
)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("name: f", "name: g"),
        ("gfx942", "gfx90a"),
        ("%g) #0", "%g) #1"),
        ("tracksRegLiveness: true", "tracksRegLiveness: false"),
        ("id: 2, class: vgpr_32", "id: 2, class: agpr_32"),
        ("%7:sreg_32", "%7:sgpr_32"),
        ("successors: %bb.1", "successors: %bb.1, %bb.0"),
        ("liveins: $vgpr0", "liveins: $vgpr0:0x1"),
        ("bb.1:", "bb.1 (align 64):"),
        (END, f"{END}\n  bb.2:\n    {END}"),
        (END, f"{END}\n...\n---\nname: g\nbody: |\n  bb.0:\n    {END}"),
    ],
)
def test_only_instructions_may_differ(old: str, new: str) -> None:
    edited = TWO_BLOCKS.replace(old, new)
    assert kinds(TWO_BLOCKS, edited) == kinds(edited, TWO_BLOCKS) == {"structure"}


def test_comments_and_blanks_may_differ() -> None:
    after = "# Edited.\n" + (
        TWO_BLOCKS.replace("ret void", "ret void ; done\n\n    ; really")
        .replace("name: f", "name:   f # the kernel\n# more")
        .replace("bb.1:", "\n  ; next\n  bb.1: ; last")
        .replace("KILL %7", "; why\n    KILL   %7 ; because")
    )
    assert check(TWO_BLOCKS, after) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (mov("%0"), mov("%0", 1)),
        (mov("%0"), ""),
        (mov("%0"), f"{mov('%0')}\n    {mov('%0')}"),
        (use("%0"), use("undef %0")),
        (use("undef %0"), use("%0")),
        (mov("early-clobber %0"), mov("%0")),
        ("ATOMIC_FENCE 5, 1", "ATOMIC_FENCE 5, 1, mmra !3"),
        ("ATOMIC_FENCE 5, 1, mmra !3", "ATOMIC_FENCE 5, 1, mmra !4"),
        ('INLINEASM &"killed %0", 1, killed %0', 'INLINEASM &"%0", 1, killed %0'),
        ('INLINEASM &"a, b", 1', 'INLINEASM &"a b", 1'),
        (bundle("", mov("%0"), mov("%2")), bundle("", mov("%2"), mov("%0"))),
        (bundle("", mov("%0"), mov("%2")), f"{bundle('', mov('%0'))}\n    {mov('%2')}"),
        ("DBG_VALUE %0, $noreg", ""),
    ],
)
def test_each_block_keeps_its_instructions(old: str, new: str) -> None:
    assert kinds(mir(old, END), mir(new, END)) == {"instruction"}


def test_an_instruction_stays_in_its_block() -> None:
    found = check(mir(mov("%0"), "bb.1:", END), mir("bb.1:", mov("%0"), END))
    assert [(violation.block, violation.span.path) for violation in found] == [
        (0, "before.mir"),
        (1, "after.mir"),
    ]


def test_debug_values_go_anywhere() -> None:
    debug = "DBG_VALUE %0, $noreg"
    before = mir(mov("%0"), debug, "S_SETPRIO 1", END)
    assert check(before, mir(debug, mov("%0"), "S_SETPRIO 1", END)) == []
    assert check(before, mir(mov("dead %0"), "S_SETPRIO 1", debug, END)) == []


def test_equal_instructions_pair_up_in_order() -> None:
    same, other = "S_CMP_EQ_U32 0, 0, implicit-def dead $scc", mov("%2")
    assert check(mir(same, other, same, END), mir(other, same, same, END)) == []
    step = mov("%0", "%0")
    before = mir(mov("%0"), step, use("%0"), step, END)
    assert kinds(before, mir(mov("%0"), step, step, use("%0"), END)) == {"value"}


CLOBBERS = tuple(f"S_CMP_EQ_U32 0, {n}, implicit-def dead $scc" for n in range(2))


def test_dead_defs_swap_unless_they_are_read_after_all() -> None:
    assert swapped(*CLOBBERS) == set()
    assert swapped(*CLOBBERS, "bb.1:") == set()
    assert swapped(*CLOBBERS, use("undef $scc")) == set()
    assert "value" in swapped(*CLOBBERS, use("$scc"))
    assert "value" in swapped(*CLOBBERS, "bb.1:", "liveins: $scc")
    assert "value" in swapped(*CLOBBERS, "bb.1:", "bb.2:", use("$scc"))


def test_live_ins_count_by_lane() -> None:
    writes = mov("$vgpr1", 0), mov("$vgpr1", 1)
    assert swapped(*writes, "bb.1:", "liveins: $vgpr0_vgpr1:0x0000000000000003") == set()
    assert swapped(*writes, "bb.1:", "liveins: $vgpr0_vgpr1:0x000000000000000C") == {"value"}


def test_a_caller_may_read_any_register() -> None:
    one, two = mov("$vgpr40", 0), mov("$vgpr40", 1)
    assert kinds(mir(one, two, "SI_RETURN"), mir(two, one, "SI_RETURN")) == {"value"}
    assert swapped(one, two) == set()


def test_what_a_read_depends_on() -> None:
    assert swapped(mov("%0"), use("undef %0")) == set()
    assert swapped(mov("$vgpr0"), use("undef $vgpr0")) == {"value"}
    assert swapped(mov("$sgpr_null"), use("$sgpr_null")) == set()
    assert swapped(use("%0"), mov("%0")) == set()  # It was undefined.
    assert swapped(use("%0"), mov("%0"), above=(mov("%0", 1), "bb.1:")) == {"value"}
    assert swapped(use("%0"), mov("%0"), "S_BRANCH %bb.1", "bb.2:", above=("bb.1:",)) == {"value"}
    assert swapped('INLINEASM &"", 0, 10, def %0', use("%0")) == {"value"}
    assert swapped(use("%0.lo16"), mov("%0.hi16"), above=(mov("%0", 1),)) == set()


def test_a_bundle_is_judged_by_its_members() -> None:
    assert swapped(bundle("", mov("$vgpr0")), use("$vgpr0")) == {"value"}
    assert swapped(mov("$vgpr0"), bundle("", use("$vgpr0"))) == {"value"}
    assert swapped(mov("$vgpr0"), bundle("implicit $vgpr0", mov("$vgpr1"))) == {"value"}
    assert swapped(mov("$vgpr0", 1), bundle("", mov("$vgpr0"), use("internal $vgpr0"))) == set()
    wide = bundle("implicit-def $vgpr0_vgpr1", mov("$vgpr0"))
    assert swapped(mov("$vgpr1", 1), mov("$vgpr1", 2), wide, use("$vgpr0_vgpr1")) == {"value"}
    assert swapped(bundle("", store(0)), load(0)) == {"memory"}
    assert swapped(bundle("", "S_BARRIER"), load(0)) == {"side-effect"}


@pytest.mark.parametrize(
    "boundary",
    ["S_SETPRIO 1", "S_FROM_THE_FUTURE 1", "$exec_hi = S_MOV_B32 0", bundle("", "S_SETPRIO 1")],
)
def test_nothing_crosses_a_boundary(boundary: str) -> None:
    free = "%7:sreg_32 = S_MOV_B32 0"
    assert swapped(free, boundary) == swapped(boundary, free) == {"boundary"}


@pytest.mark.parametrize("hint", ["SCHED_BARRIER 0", "SCHED_GROUP_BARRIER 2, 1, 0", "IGLP_OPT 0"])
def test_hints_have_no_effect(hint: str) -> None:
    assert swapped(hint, "S_BARRIER") == swapped(store(0), hint) == set()


def lds(place: str = "") -> str:
    return f"{place}, addrspace 3"


def store(offset: int, memory: str = lds(), base: str = "%0") -> str:
    return f"DS_WRITE_B32_gfx9 {base}, %0, {offset}, 0, implicit $exec :: (store (s32) {memory})"


def load(offset: int, memory: str = lds(), words: str = "") -> str:
    return f"%3 = DS_READ_B32_gfx9 %0, {offset}, 0, implicit $exec :: ({words}load (s32) {memory})"


def write2(first: int, second: int, kind: str = "") -> str:
    operands = f"%0, %0, %0, {first}, {second}, 0, implicit $exec"
    return f"DS_WRITE2{kind}_B32_gfx9 {operands} :: (store (s32), addrspace 3)"


def flat_store(memory: str) -> str:
    return f"FLAT_STORE_DWORD %1, %0, 0, 0, implicit $exec, implicit $flat_scr :: (store {memory})"


GLOBAL_STORE = "GLOBAL_STORE_DWORD %1, %0, 0, 0, implicit $exec :: (store (s32), addrspace 1)"
BUFFER_STORE = "BUFFER_STORE_DWORD_OFFSET %0, %4, 0, 0, 0, 0, implicit $exec :: (store (s32))"
SCRATCH_STORE = "SCRATCH_STORE_DWORD %0, %0, 0, 0, implicit $exec, implicit $flat_scr :: (store 4)"
DMA = (
    "GLOBAL_LOAD_LDS_DWORD %1, 0, 0, implicit $m0, implicit $exec"
    " :: (load (s32) from %ir.g, addrspace 1), (store (s32) into @a, addrspace 3)"
)
FLOAT = "%2 = V_ADD_F32_e32 0, %0, implicit $mode, implicit $exec"
AT_P, AT_Q = lds("from %ir.p"), lds("from %ir.q")

INDEPENDENT = [
    (load(0), load(0).replace("%3", "%2")),
    (store(0), load(0, words="dereferenceable invariant ")),
    ("S_BARRIER", load(0, "from constant-pool")),
    (store(0), GLOBAL_STORE),
    (store(0), BUFFER_STORE),
    (SCRATCH_STORE, BUFFER_STORE),
    (SCRATCH_STORE, GLOBAL_STORE),
    (store(0), load(4)),
    (write2(1, 2), load(12)),
    (store(0, AT_P), load(0, lds("from %ir.p + 4"))),
    (store(0, lds("into %ir.p4")), load(0, lds("from %ir.p8"))),
    (store(0, lds("into %ir.a4")), load(0, lds("from @b"))),
    (DMA, load(0, lds("from @b"))),
    (store(0, "into %stack.0"), load(0, "from %stack.1")),
    (store(0, "into %stack.0"), load(0, AT_P)),
    (flat_store("(s32) into %ir.g, addrspace 1"), load(0, AT_P)),
    (store(0, f"{AT_P}, !alias.scope !3"), load(0, f"{AT_Q}, !noalias !5")),
    (FLOAT, store(0)),
    (FLOAT.replace("V_ADD", "nofpexcept V_ADD"), "S_BARRIER"),
    ('INLINEASM &"", 0', store(0)),
    (mov("%2"), "S_BARRIER"),
]
CONFLICTING = [
    (store(0), load(0, words="invariant ")),
    (store(0), load(3)),
    (store(0, base="%2"), load(4)),
    (store(0).replace("(s32)", "unknown-size"), load(4)),
    (write2(1, 2), load(8)),
    (write2(1, 3), load(12)),
    (write2(1, 2, "ST64"), load(256)),
    (store(0), flat_store("(s32)")),
    (GLOBAL_STORE, BUFFER_STORE),
    (store(0, lds("into %ir.p4")), load(0, lds("from %ir.p + 6"))),
    (store(0, AT_P), load(0, AT_Q)),
    (store(0, lds("into %ir.either")), load(0, lds("from @b"))),
    (DMA, load(0, lds("from %ir.either"))),
    (DMA, load(0)),
    (store(0, "into %stack.0"), load(0, "from %stack.0")),
    (store(0, "into %stack.0"), load(0)),
    (flat_store("(s32), addrspace 1"), load(0, AT_P)),
    (flat_store("(s32) into %ir.g"), load(0, AT_P)),
    (store(0, f"{AT_P}, !alias.scope !5"), load(0, f"{AT_Q}, !noalias !3")),
    (store(0, f"{AT_P}, !alias.scope !3"), load(0, f"{AT_Q}, !noalias !4")),
    ('INLINEASM &"", 16 :: (store (s32))', load(0)),
]
ORDERED = [
    ("S_BARRIER", load(0)),
    ("S_BARRIER", "S_WAITCNT 0"),
    ("S_BARRIER", FLOAT),
    (load(0, words="volatile "), GLOBAL_STORE),
    (load(0).replace("load", "load acquire"), GLOBAL_STORE),
    (load(0).partition(" ::")[0], GLOBAL_STORE),
    ('INLINEASM &"", 1', load(0)),
    ('INLINEASM &"", 8', load(0)),
]


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        *((*pair, set()) for pair in INDEPENDENT),
        *((*pair, {"memory"}) for pair in CONFLICTING),
        *((*pair, {"side-effect"}) for pair in ORDERED),
    ],
)
def test_effects_are_judged_alike_in_both_directions(
    one: str, other: str, expected: set[str]
) -> None:
    assert swapped(one, other) == swapped(other, one) == expected


def test_offsets_prove_nothing_once_the_base_changes() -> None:
    before = mir(mov("%0"), store(0), mov("%0", 4), load(4), END)
    assert kinds(before, mir(mov("%0"), load(4), store(0), mov("%0", 4), END)) == {"value"}


def test_one_conflict_is_found_among_thousands_of_swaps() -> None:
    stores = [store(4 * n) for n in range(1000)]
    assert check(mir(*stores, END), mir(*reversed(stores), END)) == []
    stores.append(store(2000, AT_P))
    assert len(check(mir(*stores, END), mir(*reversed(stores), END))) == 1


LOW, HIGH = mov("%1.sub0", 0), mov("%1.sub1", 1)


def test_undef_belongs_on_the_first_partial_def() -> None:
    before = mir(f"undef {LOW}", HIGH, use("%1"), END)
    assert check(before, mir(f"undef {HIGH}", LOW, use("%1"), END)) == []
    for first, second in ((HIGH, LOW), (f"undef {HIGH}", f"undef {LOW}"), (LOW, f"undef {HIGH}")):
        assert kinds(before, mir(first, second, use("%1"), END)) == {"undef"}


def test_undef_may_not_rise_above_a_read_of_another_lane() -> None:
    whole, read = "%1 = IMPLICIT_DEF", use("%1.sub1")
    before = mir(whole, read, f"undef {LOW}", use("%1"), END)
    assert kinds(before, mir(whole, f"undef {LOW}", read, use("%1"), END)) == {"undef"}
    assert check(before, mir(whole, LOW, read, use("%1"), END)) == []


def test_undef_minds_other_blocks_and_back_edges() -> None:
    def loop(first: str, read: str, write: str) -> str:
        return mir(first, "bb.1:", use(read), write, "S_BRANCH %bb.1")

    for first, read, expected in (
        ("%1 = IMPLICIT_DEF", "%1", {"undef"}),
        ("%1 = IMPLICIT_DEF", "%1.sub0", set()),
        (f"undef {LOW}", "%1", set()),
    ):
        assert kinds(loop(first, read, LOW), loop(first, read, f"undef {LOW}")) == expected


def test_a_def_that_reaches_only_around_the_loop_does_not_replace_undef() -> None:
    before = mir("bb.1:", f"undef {LOW}", HIGH, use("%1"), "S_BRANCH %bb.1")
    assert kinds(before, before.replace("undef ", "")) == {"undef"}


def test_partial_defs_of_one_instruction_spare_each_other() -> None:
    def asm(first: str, second: str) -> str:
        return mir(f'INLINEASM &"", 0, 10, def {first}%1.sub0, 10, def {second}%1.sub1', use("%1"))

    before = asm("undef ", "")
    assert check(before, asm("undef ", "undef ")) == check(before, asm("", "undef ")) == []
    assert kinds(before, asm("", "")) == {"undef"}
    bundled = mir(bundle("", f"undef {LOW}", HIGH), use("%1"))
    assert check(bundled, bundled.replace(HIGH, f"undef {HIGH}")) == []


@pytest.mark.parametrize(
    ("flag", "lines"),
    [
        ("killed", [mov("%0"), use("killed %0"), use("%0")]),
        ("killed", ["%1 = IMPLICIT_DEF", use("killed %1.sub0"), use("%1.sub1")]),
        ("killed", [use("killed $vgpr0_vgpr1"), mov("$vgpr0"), use("$vgpr1")]),
        ("killed", [use("killed $vgpr0"), "bb.1:", "liveins: $vgpr0"]),
        ("killed", [mov("%0"), "bb.1:", use("killed %0"), "S_BRANCH %bb.1", "bb.2:"]),
        ("killed", [bundle("implicit killed $vgpr0", use("$vgpr0")), use("$vgpr0")]),
        ("killed", [bundle("implicit $vgpr0", use("killed $vgpr0")), use("$vgpr0")]),
        ("dead", [mov("dead %0"), "bb.1:", use("%0")]),
        ("dead", [CLOBBERS[0], use("$scc")]),
        ("dead", [bundle("implicit-def dead $vgpr0", mov("$vgpr0")), use("$vgpr0")]),
        ("dead", [bundle("implicit-def $vgpr0", mov("dead $vgpr0")), use("$vgpr0")]),
    ],
)
def test_a_stale_flag_counts_only_if_it_is_new(flag: str, lines: list[str]) -> None:
    stale = mir("S_NOP 0", mov("%2"), *lines, END)
    bare = stale.replace(f"{flag} ", "")
    assert kinds(bare, stale) == {flag}
    assert check(stale, bare) == []
    assert check(stale, moved_above(stale, mov("%2"), "S_NOP")[0]) == []


@pytest.mark.parametrize(
    "lines",
    [
        [mov("$vgpr0", "killed $vgpr0"), use("$vgpr0")],
        [use("killed $vgpr0"), use("undef $vgpr0")],
        [mov("$vgpr0") + ", implicit-def dead $vgpr0_vgpr1", use("$vgpr0")],
        [bundle("implicit killed $vgpr0", mov("$vgpr0", "killed $vgpr0")), use("$vgpr0")],
        [bundle("implicit-def dead $vgpr0", mov("$vgpr0"), use("internal killed $vgpr0"))],
    ],
)
def test_a_true_flag_may_be_added(lines: list[str]) -> None:
    flagged = mir(*lines, END)
    assert check(re.sub("killed |dead ", "", flagged), flagged) == []
