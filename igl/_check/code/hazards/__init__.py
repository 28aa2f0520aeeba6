"""The wait states that final code must keep, which docs/reference/verify.md lists."""

from igl._check.code.hazards.scan import hazard_faults

__all__ = ["hazard_faults"]
