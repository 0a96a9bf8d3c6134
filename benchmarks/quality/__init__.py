"""Image quality on simulated scans with known truth: ``python -m benchmarks.quality --help``."""
