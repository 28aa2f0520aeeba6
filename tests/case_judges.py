"""The judges that the files in fixtures/cases name. They share nothing with `igl verify`.

Each takes igl's assembly and plain llc's, and gives a fault or None. They follow one path, each
loop twice, and know only the rules that the cases need.
"""

import re

STORES = r"(buffer|global|flat|scratch)_store|ds_write"


def functions(asm):
    """Each function's labels and instructions."""
    found = re.findall(r"^([\w.$]+):\s+; @.*?\n(.*?)^\.Lfunc_end", asm, re.M | re.S)
    lines = lambda body: (line.split(";")[0].strip() for line in body.split("\n"))  # noqa: E731
    return {
        name: [line for line in lines(body) if re.match(r"[a-z]|\.LBB|\.Ligl_", line)]
        for name, body in found
    }


def path(lines):
    taken, at = set(), 0
    while at < len(lines):
        line, at = lines[at], at + 1
        if line == "s_endpgm":
            return
        if not line.endswith(":"):
            yield line
        if (jump := re.match(r"s_(c?)branch\w* (\S+)", line)) and at not in taken:
            target = lines.index(jump[2] + ":")
            if target < at or not jump[1]:
                taken.add(at)
                at = target


def registers(text):
    return {
        f"{kind}{n}"
        for kind, one, low, high in re.findall(r"\b([vas])(?:(\d+)\b|\[(\d+):(\d+)\])", text)
        for n in range(int(one or low), int(one or high) + 1)
    }


def written(line):
    name, _, operands = line.partition(" ")
    return (
        set()
        if re.match(STORES + "|s_cmp|s_cbranch", name) or re.search(r"_lds_|\blds$", line)
        else registers(operands.split(",")[0])
    )


def read(line):
    return registers(line.partition(",")[2]) if written(line) else registers(line)


def waits(asm, _plain=None):
    """A register is used before the wait for its load. LDS DMA counts in vmcnt alone."""
    for lines in functions(asm).values():
        pending = {"vm": [], "lgkm": []}
        for line in path(lines):
            for counter, most in re.findall(r"(vm|lgkm)cnt\((\d+)\)", line):
                queue, most = pending[counter], int(most)
                scalar = [
                    load for load in queue if load.startswith("s_")
                ]  # These return in any order.
                ordered = [load for load in queue if load not in scalar]
                pending[counter] = scalar + ordered[-most:] if most else []
            counter = (
                "lgkm"
                if re.match(r"ds_|s_(buffer_)?load", line)
                else "vm"
                if re.match(r"(buffer|global|scratch)_(load|store|atomic)", line)
                else None
            )
            for load in pending["vm"] + pending["lgkm"]:
                if written(load) & (read(line) if counter else registers(line)):
                    return f"`{line}` does not wait for `{load}`"
            if counter:
                pending[counter].append(line)
    return None


def followers(asm):
    """Pairs of an instruction and a later one, with the wait states between them."""
    for lines in functions(asm).values():
        steps = list(path(lines))
        for n, first in enumerate(steps):
            states = 0
            for second in steps[n + 1 : n + 21]:
                yield first, second, states
                states += int(second.split()[1], 0) + 1 if second.startswith("s_nop") else 1


def hazards(asm, _plain=None):
    """Three rules of gfx942 and gfx950, each with the fewest wait states that it can need."""
    for first, second, states in followers(asm):
        need, valu = 0, second.startswith("v_") and not second.startswith("v_mfma")
        if (
            re.match(r"buffer_store_dwordx[34]", first)
            and valu
            and written(second) & registers(first.split(",")[0])
        ):
            need = 1  # LLVM PR 197267.
        elif first.startswith("v_mfma") and written(first) & read(second):
            if second.startswith("v_mfma"):
                need = 5 if first.split()[0] != second.split()[0] else 0  # LLVM PR 218363.
            elif valu or re.match(STORES, second):
                need = 11 if "32x32" in first else 7
        if states < need:
            return f"{states} of {need} wait states between `{first}` and `{second}`"
    return None


def sound(asm, plain):
    return waits(asm) or hazards(asm)


def clobbers(asm, _plain):
    """After a call, the kernel reads a callee-saved register that the callee overwrote."""
    code = functions(asm)
    kernel = re.search(r"\.amdhsa_kernel (\S+)", asm)[1]
    callees = [line for name, lines in code.items() if name != kernel for line in lines]
    saved = {
        name
        for line in callees
        if re.match("scratch_store|buffer_store|v_accvgpr_write", line) and "s3" in line
        for name in read(line)
    }
    lost = {
        name for line in callees for name in written(line) if name[0] == "v" and int(name[1:]) >= 40
    } - saved
    stale = set()
    for line in path(code[kernel]):
        if stale & read(line):
            return f"`{line}` reads a register that the call overwrote"
        stale = set(lost) if line.startswith("s_swappc") else stale - written(line)
    return None


def scratch(asm, plain):
    ours, theirs = (
        int(re.search(r"\.private_segment_fixed_size: +(\d+)", text)[1]) for text in (asm, plain)
    )
    return f"{ours} bytes of scratch, where llc gives {theirs}" if ours < theirs else None


def arguments(asm, plain):
    ours, theirs = (re.findall(r"\.value_kind: +(\w+)", text) for text in (asm, plain))
    return f"the arguments differ: {sorted(set(ours) ^ set(theirs))}" if ours != theirs else None


def drains(asm, plain):
    ours, theirs = (text.count("vmcnt(0)") for text in (asm, plain))
    return f"{ours} times vmcnt(0), where llc has {theirs}" if ours > theirs else None
