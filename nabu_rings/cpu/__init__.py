"""Compiled building blocks for the CPU."""
