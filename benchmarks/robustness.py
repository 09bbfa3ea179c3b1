"""How the starter's answers hold when CT-ICH's scans are changed as other scanners would.

The starter was trained on these scans, so the AUCs show stability and are no test results.
"""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import bagwise
from bagwise.io.scan import Scan, Volume
from bagwise.stats.metrics import auc


def each(change):
    return lambda hu: np.stack([change(image) for image in hu])


def zoomed(factor):
    def zoom(image):
        centre = image.shape[1] / 2, image.shape[0] / 2
        matrix = cv2.getRotationMatrix2D(centre, 0, factor)
        return cv2.warpAffine(image, matrix, image.shape[::-1], borderValue=-20)

    return each(zoom)


def in_tissue(change):
    """Air and bone lie beyond the window's ends, where the change would not show."""
    return lambda hu: np.where((hu > -19) & (hu < 99), change(hu), hu).astype(np.float32)


def noisy(hu):
    grain = np.random.default_rng(0).standard_normal(hu.shape, dtype=np.float32)
    grain = each(lambda image: cv2.GaussianBlur(image, (0, 0), 1))(grain)
    return hu + 5 * grain / grain[0].std()


def unclipped(hu):
    """Averaging clipped values would turn the edge of bone into blood, so put bone and air back."""
    return np.select([hu > 97, hu < -18], [500, -200], hu).astype(np.float32)


CHANGES = {
    "none": lambda hu: hu,
    "+5 HU": in_tissue(lambda hu: hu + 5),
    "−5 HU": in_tissue(lambda hu: hu - 5),
    "5 HU of added noise": in_tissue(noisy),
    "a softer kernel": each(lambda image: cv2.GaussianBlur(unclipped(image), (0, 0), 1.5)),
    "10 mm slices": lambda hu: (unclipped(hu[:-1:2]) + unclipped(hu[1::2])) / 2,
    "a 25% wider field of view": zoomed(0.8),
    "the window 40/400, taken for 40/120": in_tissue(lambda hu: 40 + 0.3 * (hu - 40)),
}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Changed(Scan):
    source: Scan
    change: Callable[[np.ndarray], np.ndarray]

    def _decode(self) -> Volume:
        volume = self.source.read()
        return dataclasses.replace(volume, pixels=self.change(volume.pixels.astype(np.float32)))


def main():
    data = Path(os.environ["BAGWISE_DATA"]) / "ct_ich"
    labels = pd.read_csv(data / "labels.csv", dtype={"scan": str})
    scans, model = (
        bagwise.read_scans(data / "scans", image_window="40/120"),
        bagwise.load_model("starter"),
    )
    print("| change | AUC | positives called, of 36 | negatives called, of 46 | doubted |")
    print("|---|---|---|---|---|")
    for name, change in CHANGES.items():
        changed = [
            Changed(id=n, fingerprint="", source=scans[n], change=change) for n in labels.scan
        ]
        answers = model.explain_all(changed)
        area = auc(labels.hemorrhage, [answer.probability for answer in answers]).value
        called = pd.Series([answer.positive for answer in answers]).groupby(labels.hemorrhage).sum()
        doubted = sum(answer.warning is not None for answer in answers)
        print(f"| {name} | {area:.3f} | {called[1]} | {called[0]} | {doubted} |", flush=True)


if __name__ == "__main__":
    main()
