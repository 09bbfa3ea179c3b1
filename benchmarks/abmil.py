"""An epoch of att-mil beside torchmil's ABMIL, on 1,000 bags of about 34 x 2,048 features.

Both have one layer of 128 units on the features and take 16 bags a step. Needs `torchmil`.
"""

import time

import numpy as np
import torch
from tensordict import TensorDict
from torchmil.data import collate_fn
from torchmil.models import ABMIL

import bagwise

BAGS, FEATURES, WIDTH, BATCH, EPOCHS, ROUNDS = 1000, 2048, 128, 16, 8, 7


def torchmil_epoch(bags, y):
    dataset = [
        TensorDict({"X": torch.from_numpy(bag), "Y": torch.tensor(float(label))})
        for bag, label in zip(bags, y, strict=True)
    ]
    loader = torch.utils.data.DataLoader(dataset, BATCH, shuffle=True, collate_fn=collate_fn)
    model = ABMIL((FEATURES,), att_dim=WIDTH)
    optimizer, seconds = torch.optim.Adam(model.parameters()), []
    for _ in range(EPOCHS):
        started = time.perf_counter()
        for batch in loader:
            _, losses = model.compute_loss(batch["Y"], batch["X"], batch["mask"])
            optimizer.zero_grad()
            sum(losses.values()).backward()
            optimizer.step()
        seconds.append(time.perf_counter() - started)
    return np.median(seconds)


def bagwise_epoch(bags, y):
    seconds = {}
    for epochs in (1, 1, 1 + EPOCHS):
        model = bagwise.make_model(
            "att-mil", epochs=epochs, width=WIDTH, batch_size=BATCH, validation_fraction=0
        )
        started = time.perf_counter()
        model.fit(bags, y)
        seconds[epochs] = time.perf_counter() - started
    return (seconds[1 + EPOCHS] - seconds[1]) / EPOCHS


def main():
    rng = np.random.default_rng(0)
    sizes = np.clip(rng.normal(34, 6, BAGS).round(), 24, 57).astype(int)
    bags = [rng.standard_normal((size, FEATURES), dtype=np.float32) for size in sizes]
    y = np.arange(BAGS) % 2
    rounds = [(torchmil_epoch(bags, y), bagwise_epoch(bags, y)) for _ in range(ROUNDS)]
    theirs, ours = np.median(rounds, axis=0)
    print("| torchmil, s an epoch | bagwise | ratio |\n|---|---|---|")
    print(f"| {theirs:.3f} | {ours:.3f} | {theirs / ours:.1f}x |")


if __name__ == "__main__":
    main()
