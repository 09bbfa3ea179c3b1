"""Where the instances of a batch lie: end to end as rows, or padded to equal length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class BagLayout:
    """Converts between `(instances, ...)` rows and padded `(bags, longest, ...)`.

    Costly layers run on the rows, so that no work is spent on padding.

    Attributes:
        mask: `(bags, longest)`, true for real instances. None if the bags are equally long.
        places: The position of each row in the flattened mask.
    """

    count: int
    longest: int
    device: torch.device
    mask: Tensor | None = None
    places: Tensor | None = None

    @classmethod
    def of_sizes(cls, sizes: Sequence[int], device: torch.device) -> "BagLayout":
        longest = max(sizes)
        if min(sizes) == longest:
            return cls(len(sizes), longest, device)
        real = np.arange(longest) < np.array(sizes)[:, None]
        mask, places = (torch.from_numpy(a).to(device) for a in (real, np.flatnonzero(real)))
        return cls(len(sizes), longest, device, mask, places)

    @classmethod
    def of_mask(cls, mask: Tensor) -> "BagLayout":
        count, longest = mask.shape
        return cls(count, longest, mask.device, mask.bool(), mask.flatten().nonzero().squeeze(1))

    @property
    def is_traced(self) -> bool:
        """While a network is exported, the size of its one bag is a tensor."""
        return isinstance(self.longest, Tensor)

    @property
    def sizes(self) -> Tensor:
        if self.mask is None:
            return torch.ones(self.count, dtype=torch.long, device=self.device) * self.longest
        return self.mask.sum(-1)

    def padded(self, rows: Tensor, fill: float = 0.0) -> Tensor:
        shape = rows.shape[1:]
        if self.places is not None:
            blank = rows.new_full((self.count * self.longest, *shape), fill)
            rows = blank.index_copy_(0, self.places, rows)
        return rows.reshape(self.count, self.longest, *shape)

    def rows(self, padded: Tensor) -> Tensor:
        flat = padded.flatten(0, 1)
        return flat if self.places is None else flat.index_select(0, self.places)

    def masked(self, logits: Tensor) -> Tensor:
        """`(bags, branches, longest)` logits, with −∞ for the padding."""
        return logits if self.mask is None else torch.where(self.mask[:, None], logits, -torch.inf)
