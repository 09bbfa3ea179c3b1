"""`predict --segment`: the tables, the NIfTI mask, the SEG object and the viewer agree."""

import json
import shutil
import subprocess

import highdicom as hd
import nibabel
import numpy as np
import pydicom
import pytest

from bagwise import BagwiseError
from bagwise.reports.dicom.segmentation import segmentation_object
from bagwise.reports.views import read_view
from bagwise.synthetic.dicom import write_series
from bagwise.synthetic.heads import draw_head
from bagwise.workflows.listen import listen
from bagwise.workflows.predict import predict
from tests.support.brightness import brightness_model
from tests.support.dicom import phantom, write_enhanced
from tests.support.listener import listening
from tests.support.network import Pacs, images_in, rejected_by, rejections_in
from tests.support.outputs import rows_of

SPACING = 240 / 256


@pytest.fixture(scope="module")
def outlined(tmp_path_factory):
    """A head with a ball of blood on the patient's left, stored from left to right."""
    folder = tmp_path_factory.mktemp("segment")
    hu = draw_head(np.random.default_rng(2), bleeds=False, size=256, slices=12)[0]
    z, y, x = np.ogrid[-30:30:5, -120:120:SPACING, -120:120:SPACING]
    ball = z**2 + (y + 15) ** 2 + (x - 33) ** 2 < 14**2
    hu[ball] = np.random.default_rng(0).normal(68, 3, ball.sum())
    scans = folder / "export" / "ball"
    write_series(scans, hu[..., ::-1], key="ball", spacing=SPACING, thickness=5, body_part="HEAD")
    for path in scans.iterdir():
        image = pydicom.dcmread(path)
        image.ImageOrientationPatient = [-1, 0, 0, 0, 1, 0]
        image.save_as(path)
    run = predict("starter", folder / "export", folder / "out", dicom=True, segment=True).run
    (row,) = rows_of(folder / "out" / "predictions.csv")
    mask = np.asarray(nibabel.load(folder / "out" / row["mask"]).dataobj).T
    return run, row, mask, ball[..., ::-1]


def test_the_mask_is_the_bleed_on_the_stored_pixels(outlined):
    _, row, mask, ball = outlined
    assert 2 * np.sum((mask == 1) & ball) / (np.sum(mask == 1) + ball.sum()) > 0.75
    assert (row["side"], row["subtype"]) == ("left", "intraparenchymal")
    assert "The model outlined: intraparenchymal, left" in row["note"]


def test_the_volumes_are_those_of_the_mask(outlined):
    run, row, mask, _ = outlined
    volumes = np.bincount(mask.ravel())[1:] * SPACING**2 * 5 / 1000
    bleeds = rows_of(run.folder / "bleeds.csv")
    assert [float(bleed["volume_ml"]) for bleed in bleeds] == pytest.approx(volumes, abs=0.006)
    assert float(row["volume_ml"]) == pytest.approx(volumes.sum(), abs=0.05)
    shown = np.flatnonzero((mask == 1).any(axis=(1, 2)))
    assert [int(bleeds[0][end]) for end in ("first_slice", "last_slice")] == [shown[0], shown[-1]]


def test_the_viewer_outlines_the_slices_of_the_mask(outlined):
    run, _, mask, _ = outlined
    view = json.loads(read_view(run.folder / run.scans["ball"].view))
    assert list(map(bool, view["outlines"])) == mask.any(axis=(1, 2)).tolist()


def test_the_seg_object_holds_the_mask(outlined):
    run, _, mask, _ = outlined
    (path,) = run.folder.glob("dicom/*_segmentation.dcm")
    shown = np.flatnonzero(mask.any(axis=(1, 2)))
    sources = [pydicom.dcmread(run.folder.parent / f"export/ball/{n:03}.dcm") for n in shown]
    seg = hd.seg.segread(path)
    uids = [source.SOPInstanceUID for source in sources]
    np.testing.assert_array_equal(
        seg.get_pixels_by_source_instance(uids, combine_segments=True), mask[shown]
    )
    assert seg.StudyInstanceUID == sources[0].StudyInstanceUID
    if shutil.which("dciodvfy"):
        remarks = subprocess.run(["dciodvfy", path], capture_output=True, text=True).stderr
        assert [line for line in remarks.splitlines() if line.startswith("Error")] == []


def test_a_seg_object_of_a_multi_frame_source_names_its_frames(outlined, tmp_path):
    path = write_enhanced(tmp_path / "scan.dcm", phantom(), order=[3, 0, 5, 1, 4, 2])
    header = pydicom.dcmread(path, stop_before_pixels=True)
    header.FrameOfReferenceUID = "1.2.3"
    labels = np.zeros((32, 40), np.uint8)
    labels[4:9, 20:30] = 1
    run = outlined[0]
    content = segmentation_object(run.scans["ball"].bleeds[:1], run.model, [(header, 5, labels)])
    (tmp_path / "seg.dcm").write_bytes(content)
    seg = hd.seg.segread(tmp_path / "seg.dcm")
    (frame,) = seg.PerFrameFunctionalGroupsSequence
    assert frame.PlanePositionSequence[0].ImagePositionPatient == [0, 0, 20]
    np.testing.assert_array_equal(seg.pixel_array, labels)


def test_a_run_goes_on_and_a_plain_one_removes_the_outlines(outlined, tmp_path):
    run, row, *_ = outlined
    export, out = run.folder.parent / "export", shutil.copytree(run.folder, tmp_path / "out")
    assert predict("starter", export, out, segment=True).resumed == 1
    assert rows_of(out / "predictions.csv") == [row]
    predict("starter", export, out)
    assert "mask" not in rows_of(out / "predictions.csv")[0]
    assert [*out.glob("masks/*"), *out.glob("bleeds.csv")] == []


def test_a_model_that_cannot_outline_is_refused_first(outlined, tmp_path):
    with pytest.raises(BagwiseError, match="cannot outline"):
        predict(brightness_model(), outlined[0].folder.parent / "export", tmp_path, segment=True)


def test_listen_outlines_as_predict_does_and_withdraws_an_earlier_outline(outlined, tmp_path):
    run, pacs = outlined[0], Pacs()
    images = images_in(run.folder.parent / "export" / "ball")
    images.sort(key=lambda image: float(image.ImagePositionPatient[2]))
    with pacs.running(), listening(tmp_path, "starter", segment=True, send=pacs.address) as live:
        live.send(images[:-1])
        live.logged("sent 4 objects of result 1")
        live.send(images[-1:])
        live.logged("sent 5 objects of result 2")
    first, second = (dataset for dataset in pacs.objects if dataset.Modality == "SEG")
    assert first.SOPInstanceUID in rejected_by(*rejections_in(pacs.objects))
    assert second.StudyInstanceUID == images[0].StudyInstanceUID
    ours, theirs = (rows_of(folder / "bleeds.csv") for folder in (tmp_path, run.folder))
    assert [row | {"scan": "ball"} for row in ours] == theirs
    assert (tmp_path / live.rows()[0]["mask"]).is_file()
    with pytest.raises(BagwiseError, match="begun with --segment"):
        listen("starter", tmp_path, port=0)
