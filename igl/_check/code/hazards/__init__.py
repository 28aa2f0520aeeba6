"""The wait states that final code must keep, which docs/reference/verify.md lists."""
