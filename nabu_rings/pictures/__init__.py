"""Drawing arrays: sheets, grey scales and the map of a detector. It knows nothing of scans."""
