from ..files.conftest import slab_height  # noqa: F401
