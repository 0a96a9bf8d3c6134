"""`correct_files`: every scan of a beamtime, with one page that sums them up."""

import os
import threading
from collections.abc import Iterable
from typing import Any

from ..batch.ledger import ScanResult
from ..batch.run import SETTLE_SECONDS, Batch


def correct_files(
    inputs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    output_dir: str | os.PathLike[str],
    method: str | None = None,
    *,
    dry_run: bool = False,
    watch: bool = False,
    settle: float = SETTLE_SECONDS,
    stop: threading.Event | None = None,
    **options: Any,
) -> list[ScanResult]:
    """Correct every scan in some files, patterns and folders, and write a summary of them.

    A scan that fails does not stop the others: check `status` in the results. A second call skips
    the scans that are finished with the same input and options, and resumes or redoes the rest.

    Parameters
    ----------
    inputs
        Files, patterns, or folders to search.
    output_dir
        It mirrors the tree of the inputs, and gets ``index.html`` and ``summary.csv``.
    method, **options
        As for `correct_file`, with its other arguments. They are the same for all scans.
    dry_run
        Only return the plan. Nothing is written.
    watch, settle, stop
        Go on correcting scans as they are completed, until the event `stop` is set or Ctrl-C is
        pressed. A scan must be unchanged for `settle` seconds.

    Other Parameters
    ----------------
    slices : bool
        The inputs are reconstructed volumes: do to each what `correct_slices` does.
    shard : tuple or str
        ``(i, n)`` or ``"i/n"``: take only every `n`-th scan, so that `n` jobs can share the work
        and the output folder. `i` counts from 1.
    report : bool
        Also write each scan's own report, beside its output.
    overwrite, resume : bool
        `overwrite` replaces outputs that have changed or would lose frames. Unless `resume` is
        given too, it also corrects finished scans again.
    progress, on_result : callable
        Called as ``progress("correcting", done, total)``, in hundredths of a scan, and with each
        scan's result as soon as that is known.

    Returns
    -------
    list of ScanResult
        One for each scan, in the order of their names.

    Examples
    --------
    >>> results = correct_files(["beamtime/"], "corrected/")        # doctest: +SKIP
    >>> [each.name for each in results if each.status == "failed"]  # doctest: +SKIP
    """
    return Batch(inputs, output_dir, method=method, **options).run(dry_run, watch, settle, stop)
