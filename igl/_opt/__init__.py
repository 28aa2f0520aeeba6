"""Improving final code: its editable form, the passes, the lowering and the search."""
