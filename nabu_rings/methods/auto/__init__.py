"""Stripe removal with nothing to tune. docs/auto.md derives it; each module is one step."""

from .deringer import AutoDeringer

__all__ = ["AutoDeringer"]
