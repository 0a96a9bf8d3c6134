"""The checks that a method uses on its options. They are defined in `nabu_rings.validation`."""

from ..validation import between, is_number, known_names, one_of, pair, positive, refuse, whole

__all__ = ["between", "is_number", "known_names", "one_of", "pair", "positive", "refuse", "whole"]
