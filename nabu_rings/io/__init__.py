"""One reader a file layout, all giving the same `Scan`; and the writers."""
