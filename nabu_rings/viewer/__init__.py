"""`view`: a page that shows any slice before and after, and steers the correction by pointing.

`page` and its `controls` ask the `session`, whose threads make the `pictures` of some `rows`.
`pointing` finds what a click means, `saving` writes it, and `server` serves the page.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from ..errors import BackendError

if TYPE_CHECKING:
    from .server import Viewer


def view(
    input: Any,
    method: str | None = None,
    *,
    slices: bool = False,
    port: int | None = None,
    max_memory: int | str | None = None,
    **options: Any,
) -> "Viewer":
    """Look through a scan or a volume before and after. It needs the extra ``view``.

    Parameters
    ----------
    input, slices
        As for `compare`: a path, a `Scan` or an array, and whether it is a reconstructed volume.
    method, max_memory, **options
        As for `correct_file`, with `backend` and its arguments for reading, such as `layout` and
        `angles`. The page can change the method and its options.
    port
        The port to listen on, on this machine's loopback only. By default a free one.

    Returns
    -------
    Viewer
        It shows itself in a notebook. A script prints its ``url`` and calls ``wait()``.
        ``close()`` stops it.

    Examples
    --------
    >>> view("scan.nx")                                       # doctest: +SKIP
    >>> view(raw, layout="projections", angles=degrees)       # doctest: +SKIP
    """
    if not find_spec("bokeh"):
        raise BackendError('the viewer needs Bokeh: pip install "nabu_rings[view]"')
    from ..api.subject import Subject
    from ..pipeline.memory import memory_limit
    from .server import Viewer
    from .session import Session

    session = Session(Subject(input, slices, **options), method, memory_limit(max_memory))
    return Viewer(session, port)
