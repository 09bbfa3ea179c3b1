"""The synthetic inputs behind the stored files. They must never change."""

import numpy as np

from bagwise.synthetic import femurs, slides
from bagwise.synthetic.dicom import write_series


def feature_bags(count, seed):
    """Bags and their classes 0, 1, 2, 0, ... Class c has one instance with a high feature c."""
    random = np.random.default_rng(seed)
    bags = [random.normal(size=(random.integers(4, 9), 3)) for _ in range(count)]
    classes = np.arange(count) % 3
    for bag, kind in zip(bags, classes, strict=True):
        bag[0, kind] += 5 * (kind > 0)
    return [bag.astype(np.float32) for bag in bags], classes


def write_heads(folder, count, seed):
    """Ellipsoid heads from base to vertex, `head-0`, `head-1`, ... The odd ones hold a clot."""
    z, y, x = np.meshgrid(np.arange(-67.5, 70, 5), *[np.arange(-47.5, 48) * 2.5] * 2, indexing="ij")
    radius = np.sqrt((x / 66) ** 2 + (y / 82) ** 2 + (z / 75) ** 2)
    for number in range(count):
        random = np.random.default_rng([seed, number])
        hu = np.select([radius < 1, radius < 1.12, radius < 1.2], [32, 1100, 45], -1000)
        centre = random.uniform(-22, 22, 3)
        if number % 2:
            hu[(x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2 < 16**2] = 70
        write_series(
            folder / f"head-{number}",
            np.rint(hu + random.normal(0, 3, hu.shape)),
            key=f"released-{seed}-{number}",
            spacing=2.5,
            thickness=5.0,
            body_part="HEAD",
        )
    rows = "".join(f"head-{number},{number % 2}\n" for number in range(count))
    folder.with_suffix(".csv").write_text("scan,hemorrhage\n" + rows)


def write_images(folder, count, seed):
    write_heads(folder / "heads", count, seed)
    slides.write_slides(folder / "slides", count, seed=seed)
    femurs.write_femurs(folder / "thighs", count, seed=seed)
