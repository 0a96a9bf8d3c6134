"""Pictures of what a correction does: slices, the figure of `compare`, the page of `--report`."""
