"""Benchmarks. Each prints Markdown, and docs/evidence/README.md says how that reaches the docs."""
