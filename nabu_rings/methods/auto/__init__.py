"""Stripe removal with nothing to tune: measure, fit, apply. docs/auto.md describes the method."""

from .defects import Defects
from .deringer import AutoDeringer
from .summary import Part, Summary

__all__ = ["AutoDeringer", "Defects", "Part", "Summary"]
