"""Scans a second on a GPU and on the same machine's CPU, and how far their answers differ."""

import os
import tempfile
import time

import numpy as np
import torch

import bagwise
from bagwise.synthetic.heads import write_studies
from bagwise.utils.parallel import cores

SCANS, SLICES = 32, 36
MODELS = {
    "att-gp": {"task": "hemorrhage", "encoder": "paper", "epochs": 2},
    "bleed-net": {"epochs": 2, "members": 1},
}


def timed(work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    return result, time.perf_counter() - started


def main():
    print(f"{torch.cuda.get_device_name()}, {cores()} cores, torch {torch.__version__}\n")
    print("| model | device | fit, s | predict, scans a second | largest difference from the CPU |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["BAGWISE_CACHE"] = f"{folder}/cache"
        truths = write_studies(f"{folder}/export", SCANS, seed=0, size=512, slices=SLICES)
        scans, y = bagwise.read_scans(f"{folder}/export"), [truth.label for truth in truths]
        for name, settings in MODELS.items():
            model = bagwise.make_model(name, **settings).fit(scans, y)
            fits = {
                device: timed(bagwise.make_model(name, **settings, device=device).fit, scans, y)[1]
                for device in ("cpu", "cuda")
            }
            answers = {}
            for device, fit_seconds in fits.items():
                model.set_params(device=device).predict_proba(scans[:16])
                answers[device], seconds = timed(model.predict_proba, scans)
                gap = np.abs(answers[device] - answers["cpu"]).max()
                print(
                    f"| {name} | {device} | {fit_seconds:.1f} | {SCANS / seconds:.1f} | {gap:.1e} |"
                )


if __name__ == "__main__":
    main()
