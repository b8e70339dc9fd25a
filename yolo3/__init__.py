"""YOLOv3 on Keras 3: convert Darknet weights, detect objects, and train on your own labels."""

import lazy_loader

__version__ = "0.1.0"

# __init__.pyi lists the names. Each is imported on first use, since Keras alone takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
