"""How hemorrhage models hold up when scans change, and whether `uncertainty` finds their errors.

CT-ICH's scans are changed as other scanners would, and each is scored by the model of
`benchmarks.ct_ich` that never saw it. RSNA's slices are scored by the starter.
"""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from scipy.special import logit

import bagwise
from bagwise.bags import Bags
from bagwise.io.scan import Scan, Volume
from bagwise.models.prediction import Predictions
from bagwise.stats.metrics import auc
from benchmarks.ct_ich import ct_ich, fold_model
from benchmarks.starter import rsna_slices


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


def error_ranking(predictions, y_true, thresholds):
    """The AUC with which each measure tells wrong calls from right ones."""
    logits, is_wrong = (
        logit(predictions.probability),
        (predictions.probability >= thresholds) != y_true,
    )
    # A warning sets `uncertainty` to 1, and the GP has no part in that.
    kept = np.array([not one.indeterminate for one in predictions])
    measures = {
        "uncertainty": predictions.uncertainty,
        "distance from the threshold": -np.abs(logits - logit(thresholds)),
        "distance from 0.5": -np.abs(logits),
    }
    areas = (f"{name} {auc(is_wrong[kept], m[kept]).value:.3f}" for name, m in measures.items())
    return f"{is_wrong[kept].sum()} errors in {kept.sum()}: {', '.join(areas)}"


def main():
    _, cohort, scans = ct_ich()
    models = [fold_model("default", 0, fold) for fold in cohort.fold]
    y_true, thresholds = cohort.hemorrhage.to_numpy(), np.array([m.threshold_ for m in models])
    degraded = Predictions()
    print("| change | scan AUC | bleeds called, of 36 | others called, of 46 | indeterminate |")
    print("|---|---|---|---|---|")
    for name, change in CHANGES.items():
        changed = (
            Changed(id=n, fingerprint="", source=scans[n], change=change) for n in cohort.scan
        )
        predictions = Predictions(
            model.explain(scan).without_pictures()
            for model, scan in zip(models, changed, strict=True)
        )
        if name != "none":
            degraded += predictions
        area = auc(y_true, predictions.probability).value
        called = [predictions.positive[y_true == label].sum() for label in (1, 0)]
        unsure = sum(one.indeterminate for one in predictions)
        print(f"| {name} | {area:.3f} | {called[0]} | {called[1]} | {unsure} |", flush=True)
    repeats = len(CHANGES) - 1
    print("\nChanged scans:", error_ranking(degraded, *np.tile([y_true, thresholds], repeats)))
    with tempfile.TemporaryDirectory() as folder:
        (table, slices), starter = rsna_slices(Path(folder)), bagwise.load_model("starter")
        # A lone slice is part of a head, which would make every negative indeterminate.
        foreign = without_warnings(starter, slices)
    print("RSNA's slices:", error_ranking(foreign, table.hemorrhage.to_numpy(), starter.threshold_))


def without_warnings(model, scans):
    outputs = [model._infer(Bags.join([model.preprocess(scan).bag]))[0] for scan in scans]
    return model._predictions(outputs, [""] * len(scans))


if __name__ == "__main__":
    main()
