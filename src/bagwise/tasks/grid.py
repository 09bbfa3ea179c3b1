"""Where tiles, patches and voxels lie."""

import numpy as np

from bagwise.io.scan import Scan


def has_voxel_size(scan: Scan) -> bool:
    return scan.spacing is not None and len(scan.positions or ()) > 1


def covering_starts(length: int, size: int, overlap: float = 0) -> np.ndarray:
    """The starts of the fewest evenly spread pieces that cover `length` and share `overlap`."""
    last = max(0, length - size)
    stride = max(1, size * (1 - overlap))
    return np.rint(np.linspace(0, last, int(np.ceil(last / stride)) + 1)).astype(int)
