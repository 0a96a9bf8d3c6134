"""The CUDA deringers. Importing this needs neither CuPy nor a device; making one does."""

import lazy_loader

# The names in __init__.pyi are imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
