"""Reconstructed volumes on disk: `Volume`, `open_volume`, and a module for each format."""
