"""Add ring removal to a script that reads a DXchange file and does its own flat-field.

python examples/correct_an_array.py demo/scan.h5 attenuation.h5
"""

import sys

import h5py
import numpy as np

from nabu_rings import remove_rings

scan, output = sys.argv[1:]

with h5py.File(scan) as file:
    counts = file["exchange/data"][()]
    flat = np.median(file["exchange/data_white"], axis=0).astype("float32")
    dark = np.median(file["exchange/data_dark"], axis=0).astype("float32")
    degrees = file["exchange/theta"][()]

# Dead pixels give NaN or infinity here. They are filled from their neighbours, with a warning.
with np.errstate(divide="ignore", invalid="ignore"):
    radios = -np.log((counts - dark) / (flat - dark))

clean = remove_rings(radios, layout="projections", angles=degrees, data_kind="attenuation")

with h5py.File(output, "x") as file:
    file.create_dataset("attenuation", data=clean).attrs["axes"] = "theta:y:x"
