"""Correction of scans and volumes on disk, one slab of rows at a time."""
