"""igl: a workbench for AMD GPU instruction scheduling.

The names in `__all__`, which `__init__.pyi` lists, are the public API. Everything that begins with
an underscore is private.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
