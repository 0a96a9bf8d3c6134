"""Running the methods on arrays, files and clusters, and inside other programs' pipelines."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so the command line starts without NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
