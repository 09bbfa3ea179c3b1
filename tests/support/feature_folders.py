"""Slides' feature bags in the folders that CLAM and TRIDENT write."""

import h5py
import numpy as np
import torch

TILE = 512


def slide_bags(count=16, features=6):
    """By ID: the features, the coordinates and the label. A tumor is a slide's first four tiles."""
    rng, slides = np.random.default_rng(0), {}
    for number in range(count):
        cells = rng.permutation(48)[: 20 + number]
        bag = rng.normal(size=(len(cells), features)).astype(np.float32)
        bag[:4, :3] += 4 * (number % 2)
        corners = np.column_stack([1000 + cells % 8 * TILE, 300 + cells // 8 * TILE])
        slides[f"slide_{number}"] = bag, corners, number % 2
    return slides


def write_h5(path, attributes=(), **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, chunks=(1, *np.shape(values)[1:]))
        if attributes:
            file["coords"].attrs.update(attributes)


def write_clam(root, slides):
    (root / "pt_files").mkdir(parents=True)
    for name, (bag, corners, _) in slides.items():
        write_h5(root / f"h5_files/{name}.h5", features=bag, coords=corners)
        torch.save(torch.from_numpy(bag), root / f"pt_files/{name}.pt")
    return root


def write_trident(root, slides):
    from PIL import Image

    tiling = root / "20x_256px_0px_overlap"
    stated = {"patch_size": 256, "patch_size_level0": TILE, "name": "a slide"}
    stated |= {"level0_width": 6000, "level0_height": 4000}
    for folder in ("thumbnails", "contours", "contours_geojson"):
        (root / folder).mkdir(parents=True)
    (root / "_config_segmentation.json").write_text("{}")
    for name, (bag, corners, _) in slides.items():
        write_h5(tiling / f"features_uni_v1/{name}.h5", stated, features=bag, coords=corners)
        write_h5(tiling / f"patches/{name}_patches.h5", stated, coords=corners)
        write_h5(tiling / f"slide_features_titan/{name}.h5", features=bag[0])
        Image.new("RGB", (300, 200), (230, 180, 210)).save(root / f"thumbnails/{name}.jpg")
    return root


def write_sheet(path, slides):
    """CLAM's data set file. Each case has two slides, with one label."""
    rows = [
        f"case_{number // 4}{label},{name},{['normal_tissue', 'tumor_tissue'][label]}"
        for number, (name, (_, _, label)) in enumerate(slides.items())
    ]
    path.write_text("\n".join(["case_id,slide_id,label", *rows]))
    return path
