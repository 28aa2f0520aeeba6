"""The label behind each distance in a file's code: of a branch, or from an s_getpc_b64.

A distance that names its label comes out right for any addresses, so it is first worked out with
made-up ones. Only one that depends on the sizes of instructions needs the true addresses.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial

from igl._base.errors import IglError
from igl._base.rounding import signed
from igl._formats.asm.arithmetic import Derivation, Term, derive
from igl._formats.asm.constants import INLINE_INTEGERS
from igl._formats.asm.expressions import NAME, Symbols
from igl._formats.asm.layout import Label, Labels, Layout
from igl._formats.asm.model import AsmModule
from igl._formats.asm.operands import split_words
from igl._formats.asm.statements import is_words, split_statements
from igl._formats.asm.targets import Address, GotEntry, named_symbol
from igl._target.op import Op

# Of instructions, and of labels by name. Those of two sections are never near each other.
Addresses = Mapping[Op | str, int]

_SPECIFIER = re.compile(r"@\w+")
_LITERAL_OFFSET = 4  # An operand that names a symbol counts from its own place in the instruction.


class Resolver:
    """Attributes:
    branches: The target of each branch and s_call_b64 that has one.
    addresses: What an instruction leaves in its destination, or in an idle arm, jumps to.
    taken: Those of them that are finished addresses in the code.
    steps: The instructions that have a known part in making an address.
    temporaries: Those of them that make a distance which `numeric` would change.
    numeric, respelled, spans, unresolved: See `Distances`.
    """

    def __init__(
        self,
        layout: Layout,
        labels: Labels,
        entries: Iterable[int],
        symbols: Symbols,
        locate: Callable[[], Addresses],
    ) -> None:
        self._layout, self._ops, self._labels = layout, layout.ops, labels
        self._symbols, self._locate = symbols, locate
        self.branches: dict[Op, Label] = {}
        self.addresses: dict[Op, Address] = {}
        self.taken: dict[Op, Label] = {}
        self.steps: set[Op] = set()
        self.temporaries: set[Op] = set()
        self.numeric: dict[Op, Op] = {}
        self.spans: dict[Op, Op] = {}
        self.unresolved: dict[int, str] = {}
        self.respelled: dict[Op, str] = {}
        self._invented: dict[Op, Label] = {}

        getpcs, naming = [], []
        for position, op in enumerate(self._ops):
            if op.opcode.name == "S_GETPC_B64":
                getpcs.append(position)
            elif "branch" in op.opcode.flags or op.opcode.name == "S_CALL_B64":
                self._branch(position, op)
            elif op.symbol:
                naming.append(position)
        if getpcs:
            ways = Counter([*entries, *entries, *(x.position for x in self.branches.values())])
            self._joins = {at for at in ways if ways[at] > 1 or self._falls_into(at)} | layout.ends
            self._from_getpcs(getpcs)
        for position in naming:
            self._named_elsewhere(position, self._ops[position])
        for op, label in self._invented.items():
            self.respelled[op] = f"{label.name}:\n" + self.respelled.get(op, f"\t{op.text}")

    def _falls_into(self, position: int) -> bool:
        return position > 0 and "no_fallthrough" not in self._ops[position - 1].opcode.flags

    def _branch(self, position: int, op: Op) -> None:
        if label := self._labels.find(named_symbol(op), position):
            self.branches[op] = label
        elif "simm16" in op.immediates and not self._layout.is_excerpt and op in self._true:
            words = signed(op.immediates["simm16"], 16)
            if label := self._label_at(self._true[op] + 4 + 4 * words):
                self.branches[op] = label
                self._respell(op, "simm16", label)
        if op.opcode.name == "S_CALL_B64" and op not in self.branches and not op.symbol:
            self._give_up(op, "calls a place at which no instruction is known to begin")

    def _from_getpcs(self, getpcs: list[int]) -> None:
        derivations = [self._resolve(getpc) for getpc in getpcs]
        entered = {label.position for label in self.taken.values()}
        for found in derivations:
            first = min(found.steps)
            arms = {at for at in found.steps if at > found.last}
            if not entered.isdisjoint({*range(first + 1, found.last + 1), *arms}):
                self._give_up(self._ops[found.getpc], "begins arithmetic that a jump leads into")

    def _resolve(self, getpc: int) -> Derivation:
        ops = self._ops
        found = self._derive(getpc, self._made_up)
        named = [term for term in found.terms if self._is_symbolic(term)]
        self.addresses[ops[getpc]] = self._labels.invent(getpc + 1, ops[getpc].line)
        address: Address | None = self._named_target(found, self._made_up(getpc + 1), self._made_up)
        if named and (outside := self._outside(named[0].position)):
            address = outside
        elif not found.terms:
            address = self.addresses[ops[getpc]]
        elif not address and ops[getpc] in self._true:
            found, pc = self._derive(getpc, self._true_address), self._true[ops[getpc]] + 4
            address = self._named_target(found, pc, self._true_address) or self._numeric(found, pc)
        self.steps.update(ops[position] for position in found.steps)
        if not address:
            self._give_up(ops[found.last], "makes an address at which no instruction is known")
            return found
        self._take(ops[found.last], address)
        if found.idle is not None:
            self.addresses[ops[found.idle]] = address
        self._keep_together(found)
        return found

    def _derive(self, getpc: int, address_of: Callable[[int | Label], int]) -> Derivation:
        def target(position: int) -> int | None:
            return label.position if (label := self.branches.get(self._ops[position])) else None

        return derive(self._ops, getpc, self._joins, target, partial(self._value, address_of))

    def _value(self, address_of: Callable[[int | Label], int], position: int) -> int | None:
        """Return what the assembler or the linker makes of an instruction's symbolic operand."""
        expression = self._expression(position)

        def evaluated(shift: int) -> int:
            def number(name: re.Match[str]) -> str:
                label = self._labels.find(name[0].strip('"'), position)
                if not (label or name[0] == "."):
                    return name[0]
                return f"({address_of(label or position) + shift})"

            return self._symbols.evaluate(_SPECIFIER.sub("", NAME.sub(number, expression)))

        if self._outside(position):
            return 0  # Its address is none of code, and matters to nothing here.
        try:
            value, is_difference = evaluated(0), evaluated(0) == evaluated(4)
        except IglError:
            return None
        # LLVM makes an operand relative unless it is written with a subtraction.
        if is_difference:
            is_constant = not self._named_labels(position)
            return value if is_constant or "-" in self._ops[position].text else None
        if "@rel32@lo" in expression or not re.search("[-@]", expression):
            return value - address_of(position) - _LITERAL_OFFSET
        return None

    def _expression(self, position: int) -> str:
        return self._symbols.inlined(self._ops[position].symbol or "")

    def _named_labels(self, position: int) -> list[Label]:
        names = (name.strip('"') for name in NAME.findall(self._expression(position)))
        return [label for name in names if (label := self._labels.find(name, position))]

    def _outside(self, position: int) -> Address | None:
        """Return what an operand names, if that is data or is in another file."""
        expression = self._expression(position)
        name = found[0].strip('"') if (found := NAME.search(expression)) else "."
        if "@gotpcrel" in expression:
            return GotEntry(self._labels.named.get(name, name))
        is_code = name == "." or self._labels.find(name, position) or name in self._symbols
        return None if is_code else name

    def _is_symbolic(self, term: Term) -> bool:
        return term.operand not in self._ops[term.position].immediates

    def _named_target(
        self, found: Derivation, pc: int, address_of: Callable[[int | Label], int]
    ) -> Label | None:
        labels = [
            label
            for term in found.terms
            if self._is_symbolic(term)
            for label in self._named_labels(term.position)
        ]
        # With true addresses, a difference of two labels may hit by the sizes of the day.
        if len(labels) > 1 and address_of != self._made_up:
            return None
        return next((label for label in labels if address_of(label) == pc + found.distance), None)

    def _numeric(self, found: Derivation, pc: int) -> Label | None:
        """Let one operand carry the distance between two labels, and leave the others constant."""
        terms = [term for term in found.terms if term.operand != "simm16"]
        named = list(filter(self._is_symbolic, terms))
        label = self._label_at(pc + found.distance)
        if not (label and terms) or len(named) > 1 or not self._share_section(label, found.getpc):
            return None
        # An instruction has room for one literal.
        carrier = (named or sorted(terms, key=lambda term: term.value in INLINE_INTEGERS))[0]
        if [term[:2] for term in terms].count(carrier[:2]) > 1:
            return None
        getpc, op = self._ops[found.getpc], self._ops[carrier.position]
        base = self._labels.invent(found.getpc + 1, getpc.line).name + "_pc"
        first, second = (label.name, base)[:: carrier.sign]
        rest = carrier.value - carrier.sign * found.distance
        self._respell(op, carrier.operand, label, f"{first}-{second}{rest:+}".removesuffix("+0"))
        self.respelled[getpc] = f"\t{getpc.text}\n{base}:"
        self.temporaries.update(
            self._ops[at] for at in found.steps - {found.getpc, found.last} if at < found.last
        )
        return label

    def _share_section(self, label: Label, position: int) -> bool:
        ends = sorted(self._layout.ends)
        return bisect_right(ends, label.position) == bisect_right(ends, position)

    def _respell(self, op: Op, operand: str, label: Label, expression: str = "") -> None:
        mnemonic, rest = op.text.split(None, 1)
        words = split_words(rest)
        words[op.opcode.operand_names.index(operand)] = expression or label.name
        self.respelled[op] = f"\t{mnemonic} {', '.join(words)}"
        self.numeric[op] = self._ops[label.position]
        self._invented[self._ops[label.position]] = label

    def _keep_together(self, found: Derivation) -> None:
        """A relative operand holds its own distance from the s_getpc_b64. The high half's too."""
        ops, positions = self._ops, [found.getpc]
        for term in filter(self._is_symbolic, found.terms):
            if len(self._named_labels(term.position)) < 2:
                positions.append(term.position)
        for position in range(found.last + 1, min(found.last + 4, len(ops))):
            if ops[position].opcode.name in ("S_ADDC_U32", "S_SUBB_U32"):
                self.steps.add(ops[position])
                if "@" in (ops[position].symbol or ""):
                    positions.append(position)
                break
        first, *others = ops[min(positions) : max(positions) + 1]
        self.spans.update(dict.fromkeys(others, self.spans.get(first, first)))

    def _named_elsewhere(self, position: int, op: Op) -> None:
        labels, expression = self._named_labels(position), self._expression(position)
        if op in self.steps or expression.endswith(("@abs32@hi", ">>32")) or "32@hi+" in expression:
            return
        if expression.endswith("@abs32@lo") and (name := named_symbol(op)):
            self._take(op, labels[0] if labels else name)
        elif labels:
            self._give_up(op, "uses the address of code in a way that igl does not follow")

    def _take(self, op: Op, address: Address) -> None:
        self.addresses[op] = address
        if isinstance(address, Label):
            self.taken[op] = address

    def _give_up(self, op: Op, reason: str) -> None:
        self.unresolved.setdefault(op.line, f"`{op.text}` {reason}")

    @staticmethod
    def _made_up(place: int | Label) -> int:
        """These rise with the position, at uneven steps that no real distance matches."""
        position = place.position if isinstance(place, Label) else place
        return position * 4096 + position * position * 40503 % 2039

    def _true_address(self, place: int | Label) -> int:
        if isinstance(place, Label) and place.name in self._true:
            return self._true[place.name]
        position = place.position if isinstance(place, Label) else place
        if position >= len(self._ops) or self._ops[position] not in self._true:
            return -1
        return self._true[self._ops[position]]

    @cached_property
    def _true(self) -> Addresses:
        return self._locate()

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {self._true[op]: at for at, op in enumerate(self._ops) if op in self._true}

    def _label_at(self, address: int) -> Label | None:
        position = self._positions.get(address)
        return None if position is None else self._labels.invent(position, self._ops[position].line)


def with_labels(module: AsmModule) -> str:
    """Return its text with labels for the distances that it has as numbers, so that code can grow.
    An instruction that a macro has made stays as it is."""
    respelled, lines = module.distances.respelled, list(module.source.lines)
    changed: dict[int, list[Op]] = {op.line: [] for op in respelled}
    for op in module.ops:
        changed.get(op.line, []).append(op)
    statements = split_statements(module.source)
    labels = dict.fromkeys(changed, "")
    for index, (line, text) in enumerate(statements):
        if line not in changed:
            continue
        if text.endswith(":"):
            labels[line] += f"{text}\n" if text[:-1].isalnum() else f'"{text[:-1]}":\n'
        elif is_words(text) or text == changed[line][0].text:
            new = (respelled.get(op, f"\t{op.text}") for op in changed[line])
            lines[line] = labels[line] + "\n".join(new)
            for later in statements[index + 1 :] if is_words(text) else ():
                if not is_words(later.text):
                    break
                lines[later.line] = ""
    return "\n".join(lines)
