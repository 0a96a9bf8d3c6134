"""The detector model: fitting it to scans, storing it, and applying it to any frames."""
