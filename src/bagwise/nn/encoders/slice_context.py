"""What a whole slice of a head says about each place in it, which a training crop cannot show."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

# In cells of the score map, which are about 8 mm wide.
_BRAIN_CELLS, _MIRROR_CELLS, _MIDLINE_CELLS = 7, 5, 5
# The most that each rule takes from a logit, and the logits between which a twin starts to count.
_WITHOUT_BRAIN, _WITH_TWIN = 4.0, 1.6
_FAINT_TWIN, _CLEAR_TWIN = -3.0, 1.0


def in_context(maps: Tensor, tissue: Tensor) -> Tensor:
    """Lower the `(slices, outputs, rows, columns)` logits of places where false alarms are usual.

    Args:
        tissue: `(slices, 1, rows, columns)`, the share of each cell that is soft tissue. The head
            lies in the middle of the columns.
    """
    return maps - _WITHOUT_BRAIN * (1 - _brain_nearby(tissue)) - _WITH_TWIN * _twins(maps)


def _brain_nearby(tissue: Tensor) -> Tensor:
    """1 in or beside a wide stretch of soft tissue. In the face and neck, bone and fat break it."""
    window = _BRAIN_CELLS, 1, _BRAIN_CELLS // 2
    return max_pool2d(avg_pool2d(tissue, *window), *window)


def _twins(maps: Tensor) -> Tensor:
    """1 where the other side of the head scores too: plexus, muscles and orbits come in pairs."""
    opposite = max_pool2d(maps, _MIRROR_CELLS, 1, _MIRROR_CELLS // 2).flip(3)
    columns = torch.ones_like(maps[0, 0, 0]).cumsum(0)
    # Near the midline, a place would be its own twin.
    is_aside = (columns - columns.flip(0)).abs() >= _MIDLINE_CELLS
    return ((opposite - _FAINT_TWIN) / (_CLEAR_TWIN - _FAINT_TWIN)).clamp(0, 1) * is_aside
