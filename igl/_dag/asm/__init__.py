"""The dependences that inline asm and hand-written waits have, and that LLVM does not see.

docs/reference/inline-asm.md has the rules.
"""
