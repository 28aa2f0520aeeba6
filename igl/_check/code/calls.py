"""Who calls whom in a file of final code."""

from __future__ import annotations

from collections.abc import Iterator

from igl._formats.asm.flow import reachable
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


def reached_blocks(function: AsmFunction) -> list[AsmBlock]:
    """Return the blocks that branches lead to from the entry. A subroutine's are not among them."""
    blocks = function.blocks
    reached = reachable([0], lambda index: blocks[index].successors)
    return [blocks[index] for index in sorted(reached)]


def exit_blocks(function: AsmFunction) -> Iterator[AsmBlock]:
    """Yield the blocks that end in a return or a tail call."""
    for block in reached_blocks(function):
        if block.ops[-1].opcode.name == "S_SETPC_B64" and not block.successors:
            yield block


def follows_convention(call: Op) -> bool:
    """Say whether a call links as LLVM's calling convention does. Other code has its own rules."""
    return call.registers.get("sdst", _RETURN_ADDRESS) == _RETURN_ADDRESS
