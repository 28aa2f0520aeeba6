"""Seeded, race-free HIP kernels whose waves differ, and a campaign that takes them through igl."""
