"""The starter on 300 thin slices of a real head, uncompressed and as a PACS sends them.

    python -m benchmarks.thin_slices [FOLDER] [--scan NAME] [--slices N]

The slices are interpolated between those of a real scan, and each gets the noise of a thin slice,
which is what takes a decoder its time. FOLDER keeps the files for the next run.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pydicom

import bagwise
from bagwise.synthetic.dicom import write_series
from bagwise.workflows.predict import predict
from benchmarks.trees import FORMATS, compress

NOISE_HU = 8
KINDS = FORMATS[:3]


def thin_slices(scan, count):
    """The slices in Hounsfield units, and the millimetres between them."""
    thick, rng = scan.pixels().astype(np.float32), np.random.default_rng(0)
    padding = (thick == -1000).all(axis=0)
    thin = np.empty((count, *thick.shape[1:]), np.int16)
    for image, place in zip(thin, np.linspace(0, len(thick) - 1.001, count), strict=True):
        below, share = int(place), place % 1
        # A soft kernel blurs the noise over about a pixel.
        noise = cv2.GaussianBlur(rng.standard_normal(image.shape, np.float32), (0, 0), 1)
        noise *= ~padding * NOISE_HU / noise.std()
        image[:] = np.rint((1 - share) * thick[below] + share * thick[below + 1] + noise)
    return thin.clip(-1024, 3071), abs(scan.positions[-1] - scan.positions[0]) / (count - 1)


def write_thin_series(scan, count, folder):
    hu, gap = thin_slices(scan, count)
    plain = folder / KINDS[0]
    write_series(plain, hu, key="thin", spacing=scan.spacing[0], thickness=gap, body_part="HEAD")
    for kind in KINDS[1:]:
        (folder / kind).mkdir()
        for path in plain.iterdir():
            compress(pydicom.dcmread(path), kind).save_as(folder / kind / path.name)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--scan", default="cq500_ct_295", help="a folder in BAGWISE_DATA/dicom")
    parser.add_argument("--slices", type=int, default=300)
    options = parser.parse_args()
    source = Path(os.environ["BAGWISE_DATA"]) / "dicom" / options.scan
    model = bagwise.load_model("starter")
    with tempfile.TemporaryDirectory() as name:
        scratch, folder = Path(name), Path(options.folder or name)
        os.environ["BAGWISE_CACHE"] = f"{scratch}/cache"
        if not (folder / KINDS[-1]).exists():
            write_thin_series(bagwise.read_scans(source)[0], options.slices, folder)
        predict(model, source, scratch / "warm-up")
        print("| files | MB | seconds to read | seconds to results and report | probability |")
        print("|---|---|---|---|---|")
        for kind in KINDS:
            started = time.perf_counter()
            (result,) = predict(model, folder / kind, scratch / f"of {kind}").run.scans.values()
            predicted = time.perf_counter()
            bagwise.read_scans(folder / kind)[0].read()
            reading, whole = time.perf_counter() - predicted, predicted - started
            size = sum(path.stat().st_size for path in (folder / kind).iterdir()) / 1e6
            print(
                f"| {kind} | {size:.0f} | {reading:.2f} | {whole:.2f} | {result.probability:.4f} |"
            )


if __name__ == "__main__":
    main()
