"""torchmil's models at the size of bagwise's, and a lean loop that trains them.

The loop takes the place of torchmil's own `Trainer`, which is slower: it also updates metrics and a
progress bar at every step.
"""

import copy
import inspect
from collections.abc import Callable, Iterator
from itertools import groupby

import numpy as np
import torch
from sklearn.model_selection import train_test_split
from torch import nn
from torchmil import models
from torchmil.data import pad_tensors

WIDTH, UNITS = 128, 50
# Their other models take no mask, or let padding into a maximum or an empty softmax.
HONOUR_MASKS = {"att-mil", "clam", "transformer"}


def torchmil_model(name: str, features: int, landmarks: int = 64) -> nn.Module:
    encoder = nn.Sequential(nn.Linear(features, WIDTH), nn.ReLU(), nn.Dropout(0.3))
    kind, settings = {
        "att-mil": (models.ABMIL, {"att_dim": UNITS}),
        "transformer": (
            models.TransformerABMIL,
            {"pool_att_dim": UNITS, "transf_att_dim": WIDTH, "transf_n_heads": 4},
        ),
        "transmil": (models.TransMIL, {"att_dim": WIDTH, "n_heads": 4, "n_landmarks": landmarks}),
        "clam": (models.CLAM_SB, {"att_dim": UNITS, "gated": True, "k_sample": 8}),
        "dsmil": (models.DSMIL, {"att_dim": WIDTH}),
        "dtfd": (models.DTFDMIL, {"att_dim": UNITS, "n_groups": 5, "distill_mode": "afs"}),
    }[name]
    model = kind((features,), feat_ext=encoder, **settings)
    if name == "clam":
        model.inst_loss_fn = SmoothSVMLoss()
    return model


class SmoothSVMLoss(nn.Module):
    """In place of theirs, which is slower, and raises an error once some margins are wide.

    Their CLAM adds it up over two classes and the bags of a batch. The weight undoes that for 16
    bags, and gives it the paper's share of 0.3.
    """

    def forward(self, scores: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        with_margin = scores + (torch.arange(2) != y)
        return nn.functional.cross_entropy(with_margin, y.long().flatten()) * (3 / 7 / 32)


def padded(bags: list[torch.Tensor], step: list[int]) -> list[list[int]]:
    return [step]


def by_size(bags: list[torch.Tensor], step: list[int]) -> list[list[int]]:
    """Bags of equal size together, so that nothing is padded."""

    def size(bag: int) -> int:
        return len(bags[bag])

    return [list(group) for _, group in groupby(sorted(step, key=size), size)]


class Loop:
    """AdamW steps of `batch_size` bags, each in the passes that `grouping` gives."""

    def __init__(
        self, model: nn.Module, grouping: Callable, batch_size: int = 16, bfloat16: bool = False
    ) -> None:
        self.model, self.grouping = model, grouping
        self.batch_size, self.bfloat16 = batch_size, bfloat16
        self.optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0.01, fused=True)
        self.takes_mask = "mask" in inspect.signature(model.compute_loss).parameters

    def passes(self, bags: list[torch.Tensor], step: list[int]) -> Iterator[tuple]:
        for group in self.grouping(bags, step):
            x, mask = pad_tensors([bags[bag] for bag in group])
            yield group, (x, mask) if self.takes_mask and not mask.all() else (x,)

    def epoch(self, bags: list[torch.Tensor], y: torch.Tensor) -> None:
        self.model.train()
        for step in torch.randperm(len(bags)).split(self.batch_size):
            for group, inputs in self.passes(bags, step.tolist()):
                with torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16):
                    loss = sum(self.model.compute_loss(y[group], *inputs)[1].values())
                (loss * (len(group) / len(step))).backward()
            self.optimizer.step()
            self.optimizer.zero_grad()

    @torch.no_grad()
    def logits(self, bags: list[torch.Tensor]) -> torch.Tensor:
        self.model.eval()
        logits = torch.zeros(len(bags))
        for group, inputs in self.passes(bags, list(range(len(bags)))):
            logits[group] = self.model.predict(*inputs, return_inst_pred=False)
        return logits


def torchmil_probabilities(
    name: str, bags: list[np.ndarray], y: np.ndarray, new_bags: list[np.ndarray]
) -> np.ndarray:
    """Train on standardised features, and stop early on a quarter of the bags."""
    torch.manual_seed(0)
    np.random.seed(0)
    instances = np.concatenate(bags)
    mean, deviation = instances.mean(0), instances.std(0)

    def standardised(some: list[np.ndarray]) -> list[torch.Tensor]:
        scale = np.where(deviation > 0, deviation, 1)
        return [torch.from_numpy((bag - mean) / scale).float().clamp(-5, 5) for bag in some]

    kept, held, y_kept, y_held = train_test_split(
        standardised(bags), torch.tensor(y).float(), test_size=0.25, stratify=y, random_state=0
    )
    pads = name in HONOUR_MASKS and max(map(len, bags)) < 128
    loop = Loop(torchmil_model(name, len(mean), landmarks=32), padded if pads else by_size)
    lowest, best_epoch, best = np.inf, 0, {}
    for epoch in range(100):
        loop.epoch(kept, y_kept)
        loss = nn.functional.binary_cross_entropy_with_logits(loop.logits(held), y_held)
        if loss < lowest:
            lowest, best_epoch, best = loss, epoch, copy.deepcopy(loop.model.state_dict())
        if epoch - best_epoch >= 8:
            break
    loop.model.load_state_dict(best)
    return loop.logits(standardised(new_bags)).sigmoid().numpy()
