"""Who calls whom in a file of final code, and the paths into the callees and back out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from igl._check.code.counters import NOTHING, UNKNOWN_CALLER, Flights
from igl._formats.asm.model import AsmBlock, AsmFunction, AsmModule
from igl._target.op import Op

_RETURN_ADDRESS = ("s30", "s31")


class CallGraph:
    def __init__(self, module: AsmModule) -> None:
        by_name = {function.name: function for function in module.functions}
        self.callee: dict[Op, AsmFunction] = {
            op: by_name[name]
            for function in module.functions
            for op, name in function.calls.items()
            if name in by_name
        }
        self.called = set(self.callee.values())

    def closure(self, function: AsmFunction) -> list[AsmFunction]:
        """Return a function, and all in the file that run when it does."""
        found = [function]
        for caller in found:
            callees = (self.callee[op] for op in caller.calls if op in self.callee)
            found += [callee for callee in dict.fromkeys(callees) if callee not in found]
        return found


def exit_blocks(function: AsmFunction) -> Iterator[AsmBlock]:
    """Yield the blocks that end in a return or a tail call."""
    for block in function.reached_blocks():
        if block.ops[-1].opcode.name == "S_SETPC_B64" and not block.successors:
            yield block


def follows_convention(call: Op) -> bool:
    """Say whether a call links as LLVM's calling convention does. Other code has its own rules."""
    return call.registers.get("sdst", _RETURN_ADDRESS) == _RETURN_ADDRESS


@dataclass(eq=False)
class Run:
    """A block, or its part up to or after a call. A run without Ops joins a function's returns."""

    function: AsmFunction
    ops: list[Op]
    successors: list[int] = field(default_factory=list)
    leaves_file: bool = False  # It ends in a call to unknown code, which waits for everything.
    returns_outside: bool = False  # It ends in a return to a caller that expects nothing in flight.


def connect(module: AsmModule, calls: CallGraph) -> tuple[list[Run], dict[int, Flights]]:
    """Return the runs of all functions, and what is in flight where the file is entered."""
    runs: list[Run] = []
    starts: dict[AsmFunction, list[int]] = {}  # Of each block, and then the run for the returns.
    for function in module.functions:
        starts[function] = []
        for block in function.blocks:
            starts[function].append(len(runs))
            cuts = [index + 1 for index, op in enumerate(block.ops) if "call" in op.opcode.flags]
            runs += [Run(function, block.ops[a:b]) for a, b in pairwise([0, *cuts, None])]
        starts[function].append(len(runs))
        runs.append(Run(function, []))

    entries: dict[int, Flights] = {}
    leaving: list[AsmFunction] = []  # The functions that return to a caller in another file.
    for function, at in starts.items():
        if function.descriptor:
            entries[at[0]] = NOTHING
        elif function.exported or function not in calls.called:
            entries[at[0]] = UNKNOWN_CALLER if any(exit_blocks(function)) else NOTHING
            leaving.append(function)
    for function in leaving:
        tails = {calls.callee.get(block.ops[-1]) for block in exit_blocks(function)}
        leaving += [tail for tail in tails if tail and tail not in leaving]
    for function, at in starts.items():
        exits = set(exit_blocks(function))
        for block, (start, end) in zip(function.blocks, pairwise(at), strict=True):
            for index, run in enumerate(runs[start:end], start):
                following = [index + 1]
                if index + 1 == end:
                    following = [at[-1]] if block in exits else [at[s] for s in block.successors]
                last = run.ops[-1] if run.ops else None
                if last and (callee := calls.callee.get(last)):
                    run.successors = [starts[callee][0]]
                    runs[starts[callee][-1]].successors += following
                else:
                    run.successors = following
                    run.leaves_file = last in function.calls
                    returns = following == [at[-1]] and not run.leaves_file
                    run.returns_outside = returns and function in leaving
    return runs, entries
