"""Correct a scan on disk, and list the detector's worst pixels.

python examples/correct_a_file.py demo/scan.h5 corrected.h5
"""

import sys

import numpy as np

from nabu_rings import correct_file

scan, output = sys.argv[1:]

# The scan may be far larger than the memory: it goes through a slab of rows at a time.
done = correct_file(scan, output, max_memory="2GB")
print(*done.notes, *done.warnings, sep="\n")
print(f"{done.method} on {done.backend}: {done.throughput / 1e6:.0f} MB/s")

# The default method also tells what it found, pixel by pixel.
print(f"{done.maps['repaired'].sum()} pixels were replaced. The largest offsets:")
offsets = done.maps["offsets"]
for index in np.argsort(-abs(offsets), axis=None)[:5]:
    row, column = np.unravel_index(index, offsets.shape)
    print(f"  row {row}, column {column}: {offsets[row, column]:+.1%}")
