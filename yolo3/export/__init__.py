"""Exports models for other runtimes. Each format has a module that writes it and runs it for verification."""

import lazy_loader

# __init__.pyi lists the names. Each is imported on first use, since Keras alone takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
