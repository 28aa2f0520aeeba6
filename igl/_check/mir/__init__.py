"""Checks that one MIR file is a legal reordering of another. See docs/internals/checker.md.

Nothing here is shared with the graph builder, so a dependence that it lacks does not go unseen.
"""
