"""The training loop, and what all model families share: settings, data loading, checkpoints and logs."""

import lazy_loader

# __init__.pyi lists the names. Each is imported on first use, since importing Keras takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
