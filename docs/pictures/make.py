"""Draw the manual's pictures from the demo's simulated scans: ``python docs/pictures/make.py``."""

import tempfile
from contextlib import ExitStack
from os import chdir
from pathlib import Path

from PIL import Image

from nabu_rings import remove_rings
from nabu_rings.demo import simulation
from nabu_rings.demo.run import run_demo
from nabu_rings.demo.simulation import simulate
from nabu_rings.pictures.drawing import Sheet
from nabu_rings.pictures.greys import stretched
from nabu_rings.report.geometry import Geometry
from nabu_rings.report.slices import reconstruct

HERE = Path(__file__).resolve().parent
METHODS = {
    "auto": {},
    "munch": {},
    "wavelets-median": {},
    "vo": {"sm_size": 5, "la_size": 21},  # its defaults suit a detector several times as wide
    "mean-subtraction": {},
}
DEFECTS = {
    "gain": [simulation.gain],
    "non-linear": [simulation.non_linear] * 3,
    "drifting": [simulation.drifting] * 2,
    "wide": [simulation.wide],
    "dead, flickering": [simulation.dead],
    "none": [],
}
PANEL, GAP, EDGE = 180, 4, 34


def keep(source, name, width=None):
    """Noise does not compress as PNG, and these are in the repository."""
    with Image.open(source) as picture:
        picture = picture.convert("RGB")
    picture.thumbnail((width or picture.width, picture.height), Image.Resampling.LANCZOS)
    picture.save(HERE / name, quality=65)


def draw_defects(path):
    sheet = Sheet(EDGE + (1 + len(METHODS)) * (PANEL + GAP), EDGE + len(DEFECTS) * (PANEL + GAP))
    middles = [EDGE + i * (PANEL + GAP) + PANEL // 2 for i in range(len(DEFECTS) + len(METHODS))]
    for middle, name in zip(middles, ["uncorrected", *METHODS], strict=False):
        sheet.text(middle, 8, name, 17, "Sans-Bold", anchor="ma")
    for middle, (name, defects) in zip(middles, DEFECTS.items(), strict=False):
        scan = simulate((400, 16, 320), defects, seed=1)
        stacks = [remove_rings(scan.striped, m, "projections", **METHODS[m]) for m in METHODS]
        geometry = Geometry(scan.angles, scan.axis, 320)
        slices = [reconstruct(s[:, 8], geometry, 170, PANEL) for s in [scan.striped, *stacks]]
        sheet.text_upward(6, middle, name, 17, "Sans-Bold")
        for across, image in zip(middles, slices, strict=False):
            sheet.image(across - PANEL // 2, middle - PANEL // 2, stretched(slices).as_bytes(image))
    sheet.picture.save(path)


if __name__ == "__main__":
    with ExitStack() as stack:
        chdir(stack.enter_context(tempfile.TemporaryDirectory()))  # the figure shows its paths
        stack.callback(chdir, HERE)
        run_demo(Path("demo"), "cpu", lambda *_: None)
        keep("demo/before_after.png", "before_after.webp")
        keep("demo/compare.png", "compare.webp", 1600)
        draw_defects("defects.png")
        keep("defects.png", "defects.webp")
