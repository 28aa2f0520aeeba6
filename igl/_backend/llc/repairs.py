"""State that LLVM 22 leaves out of its MIR, put back in a form that llc reads.

Each repair takes all that it needs from the file itself. Those of `repaired` may be applied twice.
"""

from __future__ import annotations

import re

from igl._backend.llc.calls import known_callees, skips_saves
from igl._backend.llc.documents import Documents, name_of
from igl._backend.llc.fences import restore_fence_scopes, scope_lister
from igl._formats.mir.cleaning import ADDED, RAISED, without_additions
from igl._formats.mir.ir import NAME

_DYNAMIC_LDS = re.compile(
    rf"^ *(@{NAME}) = external .*addrspace\(3\) (?:externally_initialized )?global \[0 x ", re.M
)
_STACK_OBJECT = re.compile(
    r"(- \{ id: (\d+),[^}]*?debug-info-variable: +)'(!\d+![^']*)',"
    r"\s+debug-info-expression: +'([^']*)',\s+debug-info-location: +'([^']*)'"
)
_FIRST_INSTRUCTION = re.compile(r"^  bb\..*\n(?: +(?:successors|liveins):.*\n)*", re.M)
_ENTRY = re.compile(r"\bisEntryFunction: +true")
_STACK_ALIGNMENT = 16


def repaired(mir: str, *, post_ra: bool) -> Documents:
    documents = Documents.of(without_additions(mir))
    _define_kernels(documents)
    # A compile in one go takes callees first, and that is the order in which MIR is written.
    documents.order_definitions()
    restore_fence_scopes(documents)
    for kernel in _dynamic_lds_users(documents):
        documents.declare(_dynamic_lds_mark(kernel))
    for name, text in documents.functions.items():
        text = _with_one_variable_per_slot(text, post_ra=post_ra)
        if post_ra:
            # It may name a slot that has been deleted, and only frame lowering uses it.
            text = re.sub(r"^  scavengeFI:.*", "", text, flags=re.M)
        documents.functions[name] = text
    return documents


def for_plain_llc(mir: str, *, post_ra: bool) -> str:
    """Return MIR with the repairs that its results depend on. `without_additions` undoes them."""
    documents = Documents.of(mir)
    askers = (name for name in _dynamic_lds_users(documents) if _asks_for_lds_size(name, documents))
    lines = [scope_lister(documents), *map(_dynamic_lds_mark, askers)]
    callees = {callee for known in known_callees(documents).values() for callee in known}
    for number, callee in enumerate(() if post_ra else sorted(callees)):
        if skips_saves(documents, callee):  # One whose address is taken saves its registers.
            lines.append(
                f"@igl.saves.{number} = available_externally constant ptr {_symbol(callee)}"
            )
    for line in filter(None, lines):
        documents.declare(line + ADDED)
    text = documents.text() if any(lines) else mir
    return with_room_to_realign(text, marked=True) if post_ra else text


def shares_debug_slot(mir: str) -> bool:
    """Say whether llc cannot read this MIR without a repair."""
    return "debug-info-variable" in mir and bool(_STACK_OBJECT.search(mir))


def _symbol(name: str) -> str:
    return '@"' + "".join(f"\\{byte:02X}" for byte in name.encode()) + '"'


def _asks_for_lds_size(kernel: str, documents: Documents) -> bool:
    definition = documents.definitions()[name_of(kernel)]
    return "amdgpu-no-implicitarg-ptr" not in _attributes(definition, documents.ir)


def _attributes(definition: str, ir: str) -> str:
    header = definition.partition("\n")[0]
    groups = "|".join(re.findall(r" (#\d+)", header))
    return " ".join([header, *re.findall(rf"attributes (?:{groups}) = .*", ir)])


def _define_kernels(documents: Documents) -> None:
    """Without IR, llc takes no function for a kernel, and gives one a descriptor of zeros."""
    if "--- |" in documents.ir or not any(map(_ENTRY.search, documents.functions.values())):
        return
    documents.ir = "--- |\n"
    for name, text in documents.functions.items():
        convention = "amdgpu_kernel " if _ENTRY.search(text) else ""
        documents.ir += f"  define {convention}void {_symbol(name)}() {{ ret void }}\n"
    documents.ir += "...\n"


def _dynamic_lds_mark(kernel: str) -> str:
    """Instruction selection notes that a kernel uses dynamic LDS, and the metadata then asks the
    runtime for its size. llc also notes it for a kernel that has a variable of this name."""
    return f'@"llvm.amdgcn.{kernel}.dynlds" = external addrspace(3) global [0 x i8]'


def _dynamic_lds_users(documents: Documents) -> list[str]:
    """Return the kernels that name dynamic LDS, and do not have that variable yet."""
    names = _DYNAMIC_LDS.findall(documents.ir) if "global [0 x " in documents.ir else ()
    variables = "|".join(map(re.escape, names))
    users = []
    for text in documents.definitions().values() if variables else ():
        kernel = re.search(rf"\bamdgpu_kernel\b[^@]*@({NAME})", text)
        if kernel and re.search(rf"(?:{variables})(?![-\w$.])", text):
            users.append(kernel[1].strip('"'))
    return [name for name in users if f"llvm.amdgcn.{name}.dynlds" not in documents.ir]


def _with_one_variable_per_slot(text: str, *, post_ra: bool) -> str:
    """llc runs the variables of a shared stack slot together, and cannot read that back.

    The slot keeps the first. Until the frame is laid out, a DBG_VALUE can describe each other one.
    """
    moved: list[str] = []

    def keep_first(slot: re.Match[str]) -> str:
        columns = (re.findall(r"!\d+|!DI\w+\([^()]*\)", slot[group]) for group in (3, 4, 5))
        (variable, expression, location), *others = zip(*columns, strict=False)
        for other, its_expression, its_location in others:
            moved.append(
                f"    DBG_VALUE %stack.{slot[2]}, 0, {other}, {its_expression}, "
                f"debug-location {its_location}\n"
            )
        return (
            f"{slot[1]}'{variable}', debug-info-expression: '{expression}', "
            f"debug-info-location: '{location}'"
        )

    text = _STACK_OBJECT.sub(keep_first, text)
    if moved and not post_ra:
        text = _FIRST_INSTRUCTION.sub(lambda head: head[0] + "".join(moved), text, count=1)
    return text


def with_room_to_realign(post_ra_mir: str, *, marked: bool = False) -> str:
    """A callee that realigns its frame needs that much more scratch. Frame lowering notes the
    need, and after it nothing reads the stack size but the sum of scratch."""
    documents = Documents.of(post_ra_mir)
    before = dict(documents.functions)
    for name, definition in documents.definitions().items():
        if name in before:
            documents.functions[name] = _grown(before[name], definition, documents.ir, marked)
    return post_ra_mir if documents.functions == before else documents.text()


def _grown(text: str, definition: str, ir: str, marked: bool) -> str:
    alignment = re.search(r"^  maxAlignment: +(\d+)", text, re.M)
    if not alignment or _ENTRY.search(text):
        return text
    attributes = _attributes(definition, ir)
    asked = int(alignment[1]) > _STACK_ALIGNMENT or re.search("stackrealign|alignstack", attributes)
    if not asked or "no-realign-stack" in attributes:
        return text

    def grown(size: re.Match[str]) -> str:
        line = f"  stackSize: {int(size[1]) + int(alignment[1])}"
        return f"{line}{RAISED}{size[1]}" if marked else line

    return re.sub(r"^  stackSize: +(\d+)", grown, text, count=1, flags=re.M)
