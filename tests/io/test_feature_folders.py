import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bagwise import BagwiseError, read_bags
from bagwise.bags import DiskBags
from bagwise.io.features import folder, is_feature_data, label_copies, write_bags
from bagwise.io.features.layout import TileLayout
from bagwise.io.features.tensors import read_tensors
from tests.support.feature_folders import TILE, slide_bags, write_clam, write_h5, write_trident

SLIDES = slide_bags(3)


@pytest.fixture(params=["in memory", "on disk"])
def _place(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(folder, "MOST_BYTES_IN_MEMORY", 600)


def assert_slides(path, size=TILE):
    assert is_feature_data(path)
    bags = read_bags(path)
    assert (bags.ids, bags.are_tiles) == (list(SLIDES), True)
    assert isinstance(bags.bags, DiskBags) == (folder.MOST_BYTES_IN_MEMORY == 600)
    for bag, (features, corners, _) in zip(bags, SLIDES.values(), strict=True):
        np.testing.assert_array_equal(bag, features)
        np.testing.assert_array_equal(bag.layout.corners, corners)
        assert bag.layout.size == size
    return bags


@pytest.mark.usefixtures("_place")
def test_clams_folders_from_any_level(tmp_path):
    root = write_clam(tmp_path / "tumor_resnet_features", SLIDES)
    for path in (tmp_path, root, root / "h5_files", root / "pt_files"):
        assert_slides(path)
    (root / "pt_files/slide_0.pt").unlink()
    assert_slides(root)
    stated = {"patch_size": 256, "patch_level": 1, "downsample": [4.0001, 4.0]}
    for name, (_, corners, _) in SLIDES.items():
        write_h5(root / f"patches/{name}.h5", stated, coords=corners)
    assert_slides(root, size=1024)
    with pytest.raises(BagwiseError, match="only the tiles' places"):
        read_bags(root / "patches")


@pytest.mark.usefixtures("_place")
def test_tridents_folders_from_any_level(tmp_path):
    tiling = write_trident(tmp_path, SLIDES) / "20x_256px_0px_overlap"
    (tiling / "features_uni_v1/slide_9.h5.lock").touch()
    for path in (tmp_path, tiling, tiling / "features_uni_v1"):
        layout = assert_slides(path)[1].layout
        assert layout.bounds == (0, 0, 6000, 4000)
        assert layout.thumbnail == tmp_path / "thumbnails/slide_1.jpg"
    write_h5(tmp_path / "10x_512px_0px_overlap/features_conch_v15/a.h5", features=[[1]])
    with pytest.raises(BagwiseError, match=r"several sets.*10x_512px_0px_overlap.features_conch"):
        read_bags(tmp_path)


def test_features_beside_slides_do_not_hide_them(tmp_path):
    write_clam(tmp_path / "resnet", SLIDES)
    (tmp_path / "a.svs").touch()
    assert not is_feature_data(tmp_path)


@pytest.mark.usefixtures("_place")
@pytest.mark.parametrize("name", ["out", "out.csv", "out.parquet"])
def test_coordinates_are_written_with_the_bags(tmp_path, name, monkeypatch):
    bags = read_bags(write_clam(tmp_path / "clam", SLIDES))
    write_bags(tmp_path / name, bags.ids, bags)
    if name != "out":
        monkeypatch.undo()
    assert_slides(tmp_path / name)


@pytest.mark.usefixtures("_place")
def test_torchmils_coordinates_and_dictionaries_of_tensors(tmp_path):
    for path in ("np/features/features_uni", "np/coords", "pt"):
        (tmp_path / path).mkdir(parents=True)
    for name, (bag, corners, _) in SLIDES.items():
        np.save(tmp_path / f"np/features/features_uni/{name}.npy", bag)
        np.save(tmp_path / f"np/coords/{name}.npy", corners)
        saved = {"features": torch.tensor(bag)[None], "coords": torch.tensor(corners), "id": name}
        torch.save(saved, tmp_path / f"pt/{name}.pt")
    assert_slides(tmp_path / "np")
    assert_slides(tmp_path / "pt")


@pytest.mark.usefixtures("_place")
@pytest.mark.parametrize(
    ("prefix", "options"),
    [("", {}), ("", {"index": False}), ("f", {"sep": ";", "decimal": ","}), ("feature_", {})],
)
def test_one_csv_file_per_bag(tmp_path, prefix, options):
    for number, (name, (bag, corners, _)) in enumerate(SLIDES.items()):
        table = pd.DataFrame(bag).add_prefix(prefix).assign(X=corners[:, 0], Y=corners[:, 1])
        table.iloc[:, :: -1 if number else 1].to_csv(tmp_path / f"{name}.csv", **options)
    (tmp_path / "labels.csv").write_text("slide_id,label\nslide_0,1\nslide_1,0\n")
    bags = assert_slides(tmp_path)
    assert bags.are_named == bool(prefix)
    assert "labels.csv" in bags.notes[0]
    if prefix:
        chosen = bags.with_features([f"{prefix}4", f"{prefix}1"], "them")
        np.testing.assert_array_equal(chosen[1], SLIDES["slide_1"][0][:, [4, 1]])


@pytest.mark.parametrize(
    "text",
    [
        "0.5,2\n-1,3\n",
        "\ufeff0,5;2\r\n-1;3\r\n",
        "0,1\n0.5,2\n-1,3",
        "id,a,b\n7,.5,2\n8,-1,3",
        "score,0,1\n.1,0.5,2\n.2,-1,3",
    ],
)
def test_a_csv_bag_keeps_its_first_row(tmp_path, text):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_bytes(text.encode())
    assert read_bags(tmp_path)[1].tolist() == [[0.5, 2], [-1, 3]]


@pytest.mark.parametrize(
    "text",
    ["Features\n\n.5,2,1\n-1,3,1", "#DIV/0!,2.5,1\n-1,3,1", "0,1,2\n4,0,7", "\u22121,2\n3,4"],
)
def test_a_csv_bags_first_instance_is_never_taken_for_its_header(tmp_path, text):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_bytes(text.encode())
    with pytest.raises(BagwiseError, match="could be headings or an instance"):
        read_bags(tmp_path)


def test_csv_bags_may_hold_their_label_and_case(tmp_path):
    (tmp_path / "a.csv").write_text("case_id,label,area\np,1,5\np,1,6\n")
    (tmp_path / "b.csv").write_text("case_id,label,area\nq,0,7\n")
    bags = read_bags(tmp_path)
    assert (bags.labels, bags.groups, bags.feature_names) == (["1", "0"], ["p", "q"], ["area"])
    (tmp_path / "c.csv").write_text("case_id,label,width\nq,0,7\n")
    with pytest.raises(BagwiseError, match=r"c.csv does not have the headings of a.csv"):
        read_bags(tmp_path)


@pytest.mark.parametrize("zipped", [True, False])
@given(
    dtype=st.sampled_from([torch.float32, torch.float64, torch.half, torch.bfloat16, torch.int64]),
    start=st.integers(0, 3),
    step=st.integers(1, 2),
    transposed=st.booleans(),
)
def test_tensors_are_read_as_torch_reads_them(
    tmp_path_factory, zipped, dtype, start, step, transposed
):
    path = tmp_path_factory.mktemp("pt") / "a.pt"
    tensor = (torch.arange(35).reshape(5, 7) * 1.37 - 9).to(dtype)[start:, ::step]
    saved = {"features": tensor.T if transposed else tensor, "coords": torch.ones(3).int()}
    torch.save(saved, path, _use_new_zipfile_serialization=zipped)
    ours = read_tensors(path)
    for name, theirs in torch.load(path, weights_only=True).items():
        np.testing.assert_array_equal(ours[name], theirs.double())


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pt_file_never_runs_code_and_is_refused_if_cut_short(tmp_path, zipped):
    path, options = tmp_path / "a.pt", {"_use_new_zipfile_serialization": zipped}
    torch.save({"features": torch.ones(2, 2), "more": Touches(tmp_path / "ran")}, path, **options)
    with pytest.raises(BagwiseError, match="no plain tensor"):
        read_bags(path)
    assert not (tmp_path / "ran").exists()
    torch.save(torch.ones(20, 2), path, **options)
    whole = path.read_bytes()
    for length in range(0, len(whole) - 1, 37):
        path.write_bytes(whole[:length])
        with pytest.raises(BagwiseError, match=r"Cannot read|no plain tensor"):
            read_bags(path)


def test_coordinates_of_other_tiles_are_an_error(tmp_path):
    write_h5(tmp_path / "a.h5", features=np.ones((3, 2)), coords=np.ones((4, 2)))
    with pytest.raises(BagwiseError, match=r"coordinates for 4 tiles.*features for 3"):
        read_bags(tmp_path)


def test_the_tile_size_is_the_commonest_step_among_grids_that_do_not_line_up():
    grid = np.mgrid[:5, :5].reshape(2, -1).T * 256
    assert TileLayout.of(np.vstack([grid, grid + np.array([1031, 0])]), "a").size == 256


def test_an_array_of_tiles_behaves_as_a_plain_one(tmp_path):
    bag = read_bags(write_clam(tmp_path, SLIDES))[0]
    assert (type(bag.sum()), type(bag * 2), bag[::2].layout) == (np.float32, np.ndarray, None)
    assert pickle.loads(pickle.dumps(bag)).layout.size == TILE


def test_files_on_disk_are_checked_when_they_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "MOST_BYTES_IN_MEMORY", 0)
    for number in range(8):
        np.save(tmp_path / f"{number}.npy", [[number % 2, number], [number % 2, 0]])
    np.save(tmp_path / "8.npy", [[np.nan, 1]])
    bags = read_bags(tmp_path)
    assert repr(bags) == "FeatureBags(9 bags of 1 to 2 instances, 2 features, 1 kB on disk)"
    (copy,) = label_copies(bags, [*"01010101", ""])
    assert "'feature_0' only copies" in copy
    with pytest.raises(BagwiseError, match=r"8.npy holds NaN"):
        bags[8]
    np.save(tmp_path / "0.npy", [[1.0, 1.0]])
    with pytest.raises(BagwiseError, match="changed after it was listed"):
        bags[0]
