"""What `auto` saw and did not remove, and what it made up, as warnings for the user."""

import numpy as np

from .wide_defects import is_in_wide_run

MIN_KEPT = 0.02  # in attenuation: weaker structure that was left in place makes no visible ring
MAX_REPAIRED_SHARE = 0.01
N_LISTED = 5


def describe(maps: dict[str, np.ndarray], is_fitted: bool) -> list[str]:
    """Return a sentence for each finding in the `maps` of a scan that the user should check."""
    found = []
    if (wide := is_in_wide_run(maps["repaired"])).any():
        found.append(
            f"a wide defect in columns {_listed(wide)} was filled from its neighbours: the image"
            " there is interpolated, not measured"
        )
    if (share := maps["repaired"].mean()) > MAX_REPAIRED_SHARE:
        found.append(f"{share:.1%} of the pixels were filled from their neighbours")
    if not is_fitted or "kept" not in maps:
        return found
    if (kept := maps["kept"] > MIN_KEPT).any():
        found.append(
            f"structure that does not move in columns {_listed(kept)} was taken for the sample and"
            " kept, as a wire or a tube on the axis must be: look at the slices before you raise"
            " strength"
        )
    if np.isnan(maps["axis"]).all():
        found.append(
            "no axis of rotation was found, so wide stripes may remain: if you know its column,"
            " give --option axis=COLUMN"
        )
    return found


def _listed(mask: np.ndarray) -> str:
    """Return the runs of columns in which `mask` (z, x) has any pixel, as text."""
    edges = np.flatnonzero(np.diff(mask.any(axis=0), prepend=False, append=False)).reshape(-1, 2)
    runs = [f"{start}:{stop}" for start, stop in edges[:N_LISTED]]
    return ", ".join(runs) + (f" and {len(edges) - N_LISTED} more" if len(edges) > N_LISTED else "")
