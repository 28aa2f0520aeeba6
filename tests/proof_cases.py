"""Hand-written rewrites that the proof must accept, and seeded faults in them."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from final_kernels import kernel

import igl
from igl._backend.build import Build
from igl._backend.gate import RefusedCode, mended, read_final
from igl._check.rewrite import difference
from igl._frontends.api.running import load_kernel, run_kernel

DRAIN = "s_waitcnt vmcnt(0) lgkmcnt(0)"
_DATA = np.random.default_rng(0).uniform(-2, 2, 64 * 9).astype(np.float32)
_SETUP = "\n".join(
    [
        *(f"v_mad_u32_u24 v{n}, v0, {n}, {n}" for n in (3, 4, 5, *range(7, 12))),
        *(f"s_movk_i32 s{n}, {n * 77}" for n in range(9, 16)),
        "s_or_b64 vcc, 5, 0",
    ]
)


@dataclass(frozen=True)
class Rewrite:
    """The statements of `old` and `new` are parted by bars or lines. The new code ends by going to
    `done`, or to another label of `after`."""

    old: str
    new: str
    after: str = ""
    before: str = ""
    trips: tuple[int, ...] = (1, 2, 3, 4, 5, 8)

    @property
    def lines(self):
        return _statements(f"{DRAIN} | {self.new}")

    def _module(self, lines):
        text = kernel("\n".join(lines), "\n".join(_statements(self.after)))
        text = text.replace("top:", "\n".join([_SETUP, *_statements(self.before), "top:"]))
        text = re.sub(r"(next_free_.gpr|accum_offset|.gpr_count:) \d+", r"\1 32", text)
        text = text.replace("free_vgpr 32", "free_vgpr 40").replace("t: 32", "t: 40")
        return mended(Build(text, {}), read_final(text, "gfx942"))[1]

    @cached_property
    def given(self):
        return self._module(_statements(self.old))

    @cached_property
    def expected(self):
        return list(self._results(self.given))

    def _results(self, module):
        """The input ends where the last iteration stops reading."""
        loaded = load_kernel(module)
        for trips in self.trips:
            arguments = [_DATA[: 64 * trips], np.zeros(64, np.uint32), trips]
            yield run_kernel(loaded, arguments, max_instructions=2000).arguments[1].tolist()

    def objection(self, module):
        top = self.given.source.lines.index("top:")
        first = min(op.line for op in self.given.ops if op.line > top)
        labels = ["done", *re.findall(r"(\w+):(?!\S)", self.after)]
        return difference(self.given, module, {first: labels})

    def read(self, lines=None):
        """Return the new code as the gate leaves it, or None if that refuses it."""
        try:
            return self._module(lines or self.lines)
        except (RefusedCode, igl.IglError):
            return None

    def runs_alike(self, module):
        try:
            return all(a == b for a, b in zip(self.expected, self._results(module), strict=True))
        except igl.KernelFault:
            return False


def _statements(code):
    return [part.strip() for part in re.split(r"\n| \| ", code) if part.strip()]


def load(register, address="v0"):
    return f"global_load_dword {register}, {address}, s[4:5] | v_add_u32 v0, 0x100, {address}"


def use(register, count=0):
    return f"s_waitcnt vmcnt({count}) | v_mad_u32_u24 v2, v2, 3, {register}"


def tail(*registers, to="done"):
    return " | ".join([DRAIN, *map(use, registers), f"s_branch {to}"])


COUNT = "s_sub_u32 s8, s8, 1 | s_cmp_lg_u32 s8, 0"
STAY, LEAVE = f"{COUNT} | s_cbranch_scc1", f"{COUNT} | s_cbranch_scc0"
PLAIN = f"{load('v3')} | {use('v3')} | {STAY} top"
_PAIR = f"{load('v4')} | s_waitcnt vmcnt(0) | v_mul_f32 v5, 0.5, v4"
_TWO_EXITS = f"{load('v3')} | {LEAVE} early | {use('v3')} | {STAY} top"
_CARRY = (
    "v_cmp_lt_f32 {0}, 0, v3 | v_cndmask_b32 v3, v1, v3, {0} | v_addc_co_u32 v2, {0}, v2, v3, {0}"
)
_MASKED = """s_waitcnt vmcnt(0) | v_cmp_lt_f32 vcc, 0, {0} | s_and_saveexec_b64 {1}, vcc
    s_cbranch_execz {3} | v_xor_b32 {2}, {0}, v1 | v_add_u32 v2, v2, {2}
    {3}: | s_or_b64 exec, exec, {1}"""

REWRITES = {
    "a copy": Rewrite(
        PLAIN,
        f"""again: | {load("v3")} | s_waitcnt vmcnt(0) | v_mov_b32 v12, v3 | {use("v12")}
        {STAY} again | {tail()}""",
    ),
    "a constant respelled": Rewrite(
        PLAIN, f"again: | {PLAIN} | {tail()}".replace("0x100", "256").replace("top", "again")
    ),
    "a packed add split": Rewrite(
        f"{_PAIR} | v_pk_add_f32 v[2:3], v[2:3], v[4:5] op_sel:[0,1] op_sel_hi:[1,0] neg_hi:[0,1]"
        f" | {STAY} top",
        f"""again: | {_PAIR} | v_add_f32_e32 v2, v2, v5 | v_add_f32_e64 v3, v3, -v4
        {STAY} again | {tail()}""",
        after="v_mad_u32_u24 v2, v2, 3, v3",
    ),
    "unrolled twice": Rewrite(
        PLAIN,
        f"""again: | {load("v3")} | {use("v3")} | {LEAVE} out
        {load("v3")} | {use("v3")} | {STAY} again | out: | {tail()}""",
    ),
    "three stages, unrolled three times": Rewrite(
        PLAIN,
        f"""{load("v3")} | {LEAVE} one | {load("v4")} | {LEAVE} two
        again: | {load("v5")} | {use("v3", 2)} | {LEAVE} three
        {load("v3")} | {use("v4", 2)} | {LEAVE} four
        {load("v4")} | {use("v5", 2)} | {STAY} again
        two: | {tail("v3", "v4")} | one: | {tail("v3")}
        three: | {tail("v4", "v5")} | four: | {tail("v5", "v3")}""",
    ),
    "three stages, with copies": Rewrite(
        PLAIN,
        f"""{load("v3")} | {LEAVE} one | {load("v4")} | {LEAVE} two
        again: | {use("v3")} | v_accvgpr_write_b32 a0, v4 | {load("v4")} | v_accvgpr_read_b32 v3, a0
        {STAY} again | two: | {tail("v3", "v4")} | one: | {tail("v3")}""",
    ),
    "a counter and an address that rotate, unrolled four times": Rewrite(
        PLAIN,
        "again: | "
        + " | ".join(
            f"""global_load_dword v3, v{now}, s[4:5] | v_add_u32 v{then}, 0x100, v{now}
            {use("v3")} | s_sub_u32 s{then + 8}, s{now + 8}, 1 | s_cmp_lg_u32 0, s{then + 8}
            s_cbranch_scc0 out"""
            for now, then in ((0, 12), (12, 13), (13, 14), (14, 0))
        )
        + f" | s_branch again | out: | {tail()}",
    ),
    "two exits": Rewrite(
        _TWO_EXITS,
        f"""{load("v3")} | {LEAVE} first | {LEAVE} second
        again: | {load("v4")} | {use("v3", 1)} | {LEAVE} third
        s_waitcnt vmcnt(0) | v_mov_b32 v3, v4 | {STAY} again
        second: | {tail("v3")} | third: | {DRAIN} | v_mov_b32 v3, v4
        first: | {tail(to="early")}""",
        after="v_mov_b32 v3, 7 | early: | s_waitcnt vmcnt(0) | v_xor_b32 v2, v2, v3",
    ),
    "a lead, and two exits to one block": Rewrite(
        f"{LEAVE} done | {load('v3')} | {LEAVE} done | {use('v3')} | s_branch top",
        f"""{LEAVE} out | {load("v3")} | {LEAVE} out
        again: | {LEAVE} last | {use("v3")} | {load("v3")} | {STAY} again
        out: | {tail()} | last: | {tail("v3")}""",
    ),
    "scalars renamed, and a constant hoisted": Rewrite(
        f"""{load("v3")} | s_mul_i32 s9, s8, s8 | s_waitcnt vmcnt(0) | v_xor_b32 v3, s9, v3
        {_CARRY.format("vcc")} | {STAY} top""",
        f"""s_mov_b32 s16, 0x100 | again: | s_mul_i32 m0, s8, s8 | v_mov_b32 v12, m0
        {load("v3").replace("0x100", "s16")} | s_waitcnt vmcnt(0) | v_xor_b32 v3, v3, v12
        {_CARRY.format("s[18:19]")} | {STAY} again | {tail()}""",
    ),
    "a masked stretch in the second stage": Rewrite(
        f"{load('v3')} | {_MASKED.format('v3', 's[10:11]', 'v4', 'skip')} | {STAY} top",
        f"""{load("v5")} | {LEAVE} last | again: | {_MASKED.format("v5", "s[16:17]", "v7", "a")}
        {load("v5")} | {STAY} again
        last: | {_MASKED.format("v5", "s[18:19]", "v8", "b")} | {tail()}""",
    ),
    "lanes that leave one by one": Rewrite(
        f"""{load("v3")} | {use("v3")} | v_add_u32 v4, -1, v4 | v_cmp_lt_i32 vcc, 0, v4
        s_and_b64 exec, exec, vcc | s_cbranch_execnz top""",
        f"""again: | v_add_u32 v4, -1, v4 | {load("v3")} | v_cmp_lt_i32 s[16:17], 0, v4
        {use("v3")} | s_and_b64 exec, s[16:17], exec | s_cbranch_execnz again | {tail()}""",
        before="v_bfe_u32 v4, v0, 2, 3 | v_min_u32 v4, s8, v4",
        after="s_mov_b64 exec, -1",
    ),
    "no loop, within an outer one": Rewrite(
        f"""{load("v3")} | v_mul_u32_u24 v4, v2, v1 | s_bitcmp1_b32 s8, 0 | s_cbranch_scc1 odd
        v_not_b32 v4, v4 | odd: | {use("v3")} | v_add_u32 v2, v2, v4""",
        f"""s_bitcmp1_b32 s8, 0 | v_mul_u32_u24 v12, v1, v2 | s_cbranch_scc1 over
        v_not_b32 v12, v12 | over: | {load("v5")} | {use("v5")} | v_add_u32 v2, v2, v12
        {tail()}""",
        before="outer: | v_add_u32 v2, v2, v1",
        after=f"v_add_u32 v2, 1, v2 | {STAY} outer",
    ),
}


def _replace_one(pattern, choices):
    def fault(lines, at, rng):
        if found := list(re.finditer(pattern, lines[at])):
            start, end = rng.choice(found).span()
            others = choices or sorted(set(re.findall(pattern, "\n".join(lines))))
            lines[at] = lines[at][:start] + rng.choice(others) + lines[at][end:]

    return fault


def _merge(lines, at, rng):
    """Give two values one register, from here on."""
    bank = rng.choice("vs")
    if names := sorted(set(re.findall(rf"\b{bank}\d+\b", "\n".join(lines)))):
        old, new = rng.choices(names, k=2)
        lines[at:] = (re.sub(rf"\b{old}\b", new, line) for line in lines[at:])


def _swap_sources(lines, at, rng):
    lines[at] = re.sub(r", ([^\s,]+), ([^\s,]+)", r", \2, \1", lines[at], count=1)


def _move(lines, at, rng):
    lines.insert(max(0, at + rng.randint(-5, 5)), lines.pop(at))


FAULTS = (
    _replace_one(r"\bv\d+\b", ()),
    _replace_one(r"\bs\d+\b", ()),
    _replace_one(r"(?<=, )(?:0x100|\d+)\b(?!\.)", ("0", "1", "2", "0x100", "257")),
    _replace_one(r"(?<=scc)\d", "01"),
    _replace_one(r"(?<=scc\d )\w+", ()),
    _replace_one(r"(?<=, )-?(?=v\d)", ("", "-")),
    _replace_one(r"_(?:add|sub|xor|mul)_", ("_add_", "_sub_", "_xor_", "_or_")),
    _merge,
    _swap_sources,
    _move,
    lambda lines, at, rng: lines.pop(at),
    lambda lines, at, rng: lines.insert(rng.randrange(len(lines)), lines[at]),
)


def mutants(rewrite, rng):
    """Yield new code with a fault or two, as lines and as the gate leaves it."""
    seen = {tuple(rewrite.lines)}
    while True:
        lines = rewrite.lines
        for fault in rng.choices(FAULTS, k=rng.choice((1, 1, 2))):
            fault(lines, rng.randrange(len(lines)), rng)
        if tuple(lines) not in seen and (module := rewrite.read(lines)):
            yield lines, module
        seen.add(tuple(lines))


# V is any vector register, S any scalar one and P a pair of those.
_SINGLES = _statements("""
    v_mov_b32 V, V | v_mov_b32 V, S | v_mov_b32 V, 3 | v_add_u32 V, V, V | v_sub_u32 V, S, V
    s_mov_b32 S, S | s_add_u32 S, S, 1 | s_cselect_b32 S, S, 9 | s_mov_b64 P, P
    v_readlane_b32 S, V, 1 | v_readfirstlane_b32 S, V | v_writelane_b32 V, S, 1
    v_mov_b32_dpp V, V row_shr:1 | v_mov_b32_sdwa V, V dst_sel:BYTE_1 | ds_bpermute_b32 V, V, V
    v_cmp_gt_u32 P, V, V | v_cndmask_b32 V, V, V, P | v_mfma_f32_4x4x1_16b_f32 v[8:11], V, V, 0
    s_xor_b64 exec, exec, s[24:25]""")
_STRETCHES = [
    "s_and_saveexec_b64 s[20:21], P | * | * | s_or_b64 exec, exec, s[20:21]",
    "s_or_saveexec_b64 s[22:23], P | * | * | s_mov_b64 exec, s[22:23]",
    "s_bitcmp1_b32 S, 0 | s_cbranch_scc1 L | * | * | L:",
]
_NAMES = {"V": ("v3", "v4", "v5", "v8"), "S": ("s10", "s11", "s12"), "P": ("s[10:11]", "s[12:13]")}
_SOME_LANES = "s_and_b64 exec, exec, s[26:27]"


def _random_code(rng, count):
    parts = rng.choices(_SINGLES + 2 * _STRETCHES, k=count)
    code = " | ".join(part.replace("L", f"l{rng.getrandbits(30)}") for part in parts)
    code = re.sub(r"\*", lambda _: rng.choice(_SINGLES), code)
    return re.sub(r"\b[VSP]\b", lambda found: rng.choice(_NAMES[found[0]]), code)


def _through_a_copy(lines, at, rng):
    """Read a copy that is made somewhere above."""
    if found := list(re.finditer(r"(?<=, )([vs])\d+\b", lines[at])):
        source = rng.choice(found)
        copy = f"{source[1]}{rng.choice((16, 17))}"
        lines[at] = lines[at][: source.start()] + copy + lines[at][source.end() :]
        lines.insert(max(0, at - rng.randrange(4)), f"{source[1]}_mov_b32 {copy}, {source[0]}")


def _in_another_register(lines, at, rng):
    """Rename a register for some instructions, and perhaps copy it there and back."""
    old = rng.choice(_NAMES["V"] + _NAMES["S"])
    new, end = f"{old[0]}18", at + rng.randint(1, 6)
    renamed = [re.sub(rf"\b{old}\b", new, line) for line in lines[at:end]]
    there, back = ([f"{old[0]}_mov_b32 {a}, {b}"] for a, b in ((new, old), (old, new)))
    lines[at:end] = rng.choice(([], there)) + renamed + rng.choice(([], back))


def arbitrary_edit(rng):
    """Return random code on few registers and changing lanes, with edits that may be wrong."""
    old = _statements(_random_code(rng, rng.randint(2, 5)))
    new = old.copy()
    edits = (_through_a_copy, _in_another_register, _in_another_register, _move, FAULTS[0])
    for edit in rng.choices(edits, k=rng.randint(1, 2)):
        edit(new, rng.randrange(len(new)), rng)
    masks = "s_mov_b32 s24, 0x30f | s_mov_b32 s25, 0 | s_mov_b32 s26, 0xf0f5 | s_mov_b32 s27, -9"
    unlike = " | ".join(f"v_mov_b32 v{n}, {n} | s_mov_b32 s{n}, {n}" for n in (16, 17, 18))
    live = [name for name in _NAMES["V"] + _NAMES["S"] if rng.random() < 0.5]
    after = [_random_code(rng, rng.randrange(3)), "s_mov_b64 exec, -1"]
    after += (f"v_mad_u32_u24 v2, v2, 5, {name} | v_xor_b32 v2, {name}, v2" for name in live)
    loop = f"{STAY} {{}}" if rng.random() < 0.5 else "s_mov_b32 s9, 0"
    return Rewrite(
        " | ".join([*old, loop.format("top")]),
        " | ".join(["again:", *new, loop.format("again"), tail()]),
        before=f"{masks} | {unlike} | {rng.choice(('', _SOME_LANES))}",
        after=" | ".join(after),
        trips=(1, 4),
    )
