"""Seeded random LLVM IR kernels, with every kind of instruction that the graph treats apart."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence

Hints = Callable[[random.Random], list[str]]  # The calls to scatter through a kernel, in order.

_MASKS = (1, 2, 2, 4, 8, 8, 16, 32, 64, 128, 256, 256, 512, 1024)
_HEADER = """target triple = "amdgcn-amd-amdhsa"
@one = internal addrspace(3) global [1024 x float] poison, align 16
@two = internal addrspace(3) global [1024 x float] poison, align 16
"""
_FOOTER = """!0 = distinct !{!0}
!1 = distinct !{!1, !0}
!2 = distinct !{!2, !0}
!3 = !{!1}
!4 = !{!2}
"""
_ARGUMENTS = (
    "ptr addrspace(1) noalias %out, ptr addrspace(1) %global, ptr %flat, ptr addrspace(3) %lds, "
    "ptr addrspace(4) %constant, ptr addrspace(8) %buffer, i32 %n"
)
_BASES = (
    *((1, "%out"), (1, "%global"), (0, "%flat")),
    *((3, "%lds"), (3, "@one"), (3, "@one"), (3, "@two")),
)
_SCOPES = ("", "", ", !alias.scope !3, !noalias !4", ", !alias.scope !4, !noalias !3")


def sched_barrier(mask: int) -> str:
    return f"call void @llvm.amdgcn.sched.barrier(i32 {mask})"


def iglp_opt(number: int) -> str:
    return f"call void @llvm.amdgcn.iglp.opt(i32 {number})"


def group_barriers(rng: random.Random, most: int = 12) -> list[str]:
    """Random pipelines, with sync IDs that collide in LLVM's hash table, and odd sizes."""
    syncs = rng.sample((0, 1, 2, 3, 5, 64, 65, 128, -1), rng.randint(1, 3))
    groups = []
    for _ in range(rng.randint(2, most)):
        mask = rng.choice(_MASKS) | (rng.choice(_MASKS) if rng.random() < 0.2 else 0)
        groups.append((mask, rng.choice((1, 1, 1, 2, 2, 3, 5, 0, -1, -2)), rng.choice(syncs)))
    # LLVM reads out of bounds if the pipeline that it solves first has no candidate.
    for sync in syncs:
        groups.insert(rng.randint(0, len(groups)), (2, 1, sync))
    call = "call void @llvm.amdgcn.sched.group.barrier(i32 {}, i32 {}, i32 {})"
    return [call.format(*group) for group in groups]


def mixed_hints(rng: random.Random) -> list[str]:
    """Group barriers, and now and then a SCHED_BARRIER or an IGLP_OPT among or below them."""
    calls = group_barriers(rng) if rng.random() < 0.8 else []
    extras = [sched_barrier(rng.randrange(1, 2048)), iglp_opt(rng.choice((0, 2, 3)))]
    for extra in (option for option in extras if rng.random() < 0.3):
        calls.insert(rng.choice((len(calls), rng.randint(0, len(calls)))), extra)
    return calls


def module(seeds: Sequence[int], hints: Hints, cpu: str = "gfx942", steps: int = 24) -> str:
    """Return IR with one kernel for each seed."""
    kernels = [_Kernel(random.Random(seed)).text(f"k{seed}", hints, steps) for seed in seeds]
    attributes = f'attributes #0 = {{ "target-cpu"="{cpu}" }}'
    return "\n".join([_HEADER, *kernels, attributes, _FOOTER])


class _Kernel:
    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.lines: list[str] = []
        self.floats = ["%x"]
        self.vectors = ["zeroinitializer"]

    def text(self, name: str, hints: Hints, steps: int) -> str:
        rng = self.rng
        makers = [self.load, self.store, self.arithmetic, self.mfma] * 3 + [self.oddity]
        for _ in range(rng.randint(steps // 2, steps)):
            rng.choice(makers)()
        total = self.floats[0]
        for value in self.floats[-4:]:
            total = self.emit(f"fadd float {total}, {value}")
        self.lines.append(f"store float {total}, ptr addrspace(1) %out")
        calls = hints(rng)
        top = rng.choice((len(self.lines) // 3, len(self.lines)))
        places = sorted(rng.randint(top, len(self.lines)) for _ in calls)
        for place, call in reversed(list(zip(places, calls, strict=True))):
            self.lines.insert(place, call)
        head = ["%lane = call i32 @llvm.amdgcn.workitem.id.x()", "%x = uitofp i32 %lane to float"]
        head.append("store float %x, ptr addrspace(1) %global")
        body = "".join(f"  {line}\n" for line in (*head, *self.lines, "ret void"))
        return f"define amdgpu_kernel void @{name}({_ARGUMENTS}) #0 {{\n{body}}}\n"

    def emit(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def value(self) -> str:
        return self.rng.choice(self.floats[-6:])

    def pointer(self, bases: Sequence[tuple[int, str]] = _BASES) -> str:
        space, base = self.rng.choice(bases)
        kind = f"ptr addrspace({space})"
        for index in ("%lane", self.rng.choice((0, 1, 2, 4, 8, 64, 128))):
            base = self.emit(f"getelementptr inbounds float, {kind} {base}, i32 {index}")
        return f"{kind} {base}"

    def load(self) -> None:
        tail = f"{self.pointer()}, align 16{self.rng.choice(_SCOPES)}"
        if self.rng.random() < 0.7:
            self.floats.append(self.emit(f"load float, {tail}"))
        else:
            self.keep_vector(self.emit(f"load <4 x float>, {tail}"))

    def store(self) -> None:
        wide = self.rng.random() < 0.3
        value = f"<4 x float> {self.vectors[-1]}" if wide else f"float {self.value()}"
        self.lines.append(f"store {value}, {self.pointer()}, align 16{self.rng.choice(_SCOPES)}")

    def keep_vector(self, vector: str) -> None:
        self.vectors.append(vector)
        self.floats.append(self.emit(f"extractelement <4 x float> {vector}, i32 1"))

    def arithmetic(self) -> None:
        a, b, choice = self.value(), self.value(), self.rng.randrange(5)
        if choice == 0:
            condition = self.emit(f"fcmp olt float {a}, %x")
            self.floats.append(self.emit(f"select i1 {condition}, float {b}, float 2.0"))
        elif choice == 1:
            self.floats.append(self.emit(f"call float @llvm.amdgcn.exp2.f32(float {a})"))
        elif choice == 2:
            lane = self.rng.randrange(4)
            insert = f"insertelement <4 x float> {self.vectors[-1]}, float {a}, i32 {lane}"
            self.vectors.append(self.emit(insert))
        else:
            self.floats.append(self.emit(f"fmul float {a}, {b}"))

    def mfma(self) -> None:
        operands = f"float {self.value()}, float {self.value()}"
        operands += f", <4 x float> {self.rng.choice(self.vectors)}, i32 0, i32 0, i32 0"
        self.keep_vector(
            self.emit(f"call <4 x float> @llvm.amdgcn.mfma.f32.16x16x4f32({operands})")
        )

    def oddity(self) -> None:
        value, buffer = self.value(), "ptr addrspace(8) %buffer, i32 %lane, i32 0, i32 0"
        source, target = self.pointer(_BASES[:2]), self.pointer(_BASES[3:])
        with_result = (
            f"load volatile float, {source}",
            f"load atomic float, {target} unordered, align 4",
            f"atomicrmw fadd {target}, float {value} monotonic",
            "load float, ptr addrspace(4) %constant",
            f"call float @llvm.amdgcn.raw.ptr.buffer.load.f32({buffer})",
            f'call float asm "v_mov_b32 $0, $1", "=v,v"(float {value})',
            f"call float @llvm.amdgcn.readfirstlane.f32(float {value})",
        )
        without = (
            f"call void @llvm.amdgcn.raw.ptr.buffer.store.f32(float {value}, {buffer})",
            f"call void @llvm.amdgcn.global.load.lds({source}, {target}, i32 4, i32 0, i32 0)",
            f"call void @llvm.amdgcn.global.load.lds({source}, {target}, i32 4, i32 0, i32 0)",
            "call void @llvm.amdgcn.s.barrier()",
            'fence syncscope("workgroup") release',
            'call void asm sideeffect "s_nop 0", ""()',
        )
        if self.rng.random() < 0.5:
            self.floats.append(self.emit(self.rng.choice(with_result)))
        else:
            self.lines.append(self.rng.choice(without))
