"""Type aliases for the arrays that pass between modules.

Shape comments use these letters: B batch, H and W grid, A anchors, C classes, N and M boxes.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]
Pixels = NDArray[np.uint8]  # (height, width, 3), RGB
SizeHW = tuple[int, int]
