"""Find the shortcut in a dataset, remove it, and prove that a model no longer uses it.

Each command is one function here. Names are imported on first use, so the import is quick.
"""

import lazy_loader

__version__ = "0.5.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
