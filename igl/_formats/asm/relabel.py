"""Writing labels in place of the distances that a file has as numbers, so that code can grow."""

from __future__ import annotations

from igl._formats.asm.model import AsmModule
from igl._formats.asm.statements import is_words, split_statements
from igl._target.op import Op


def with_labels(module: AsmModule) -> str:
    """Return its text. An instruction that a macro has made stays as it is."""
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
