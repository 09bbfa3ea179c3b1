import copy
import errno
import os
import shutil
import stat
import time

import pytest

from bagwise import BagwiseError
from bagwise.io.link_table import LINK_TABLE, read_link_table
from bagwise.tasks.hemorrhage.task import Hemorrhage
from bagwise.workflows.listen import listen
from bagwise.workflows.listening.state import study_folder
from bagwise.workflows.predict import predict
from bagwise.workflows.results.data_path import DATA_PATH
from bagwise.workflows.results.folder import read_results
from bagwise.workflows.review import review
from tests.support import dicom
from tests.support.brightness import Brightness, brightness_model
from tests.support.browser import request, save_reading, served_order
from tests.support.listener import listening
from tests.support.network import associate, images_in, wait_for
from tests.support.outputs import rows_of

PRIVATE = ("Quillfeather", "Odalys", "19470312", "MRN88421", "ACC55073")


def verdicts(rows):
    return [row["prediction"] or row["status"] for row in rows]


def another_series(images, **tags):
    others = copy.deepcopy(images)
    for image in others:
        image.SeriesInstanceUID, image.SeriesNumber = dicom.make_uid("other series"), 9
        image.SOPInstanceUID = dicom.make_uid("other", image.InstanceNumber)
        image.update(tags)
    return others


def test_the_folder_holds_what_predict_writes(tmp_path, export, studies, predicted, cli):
    live = tmp_path / "live"
    with listening(live, pictures=True, dicom=True) as listener:
        assert listener.rows() == []
        # The studies arrive mixed, and from the head down.
        listener.send([image for images in zip(*studies, strict=True) for image in images][::-1])
        rows = {row["scan"]: row for row in listener.settled(4)}
        uids = [images[0].StudyInstanceUID for images in studies]
        assert [rows[uid] for uid in uids] == [
            row | {"scan": uid} for row, uid in zip(predicted, uids, strict=True)
        ]
        lines = [f"ACC55073{n},{row['prediction']}" for n, row in enumerate(predicted)]
        (tmp_path / "labels.csv").write_text("\n".join(["AccessionNumber,label", *lines]))
        arguments = ["--labels", tmp_path / "labels.csv", "--positive", "bleed"]
        status, _, complaint = cli("evaluate", live / "predictions.csv", *arguments, "-o", tmp_path)
        assert status == 0, complaint
        assert len(images_in(study_folder(live, uids[0]))) == 8
    metrics = {row["metric"]: row["value"] for row in rows_of(tmp_path / "metrics.csv")}
    assert float(metrics["auc"]) == float(metrics["recall"]) == 1
    scores = [row["score"] for row in rows_of(live / "slices.csv") if row["scan"] == uids[0]]
    expected = rows_of(export[0].with_name("predicted") / "slices.csv")[:8]
    assert scores == [row["score"] for row in expected]
    assert all(uid in (live / "report.html").read_text() for uid in uids)

    assert read_link_table(live / LINK_TABLE)[uids[2]].patient_id == "MRN884212"
    private = [live / "spool", live / "dicom", live / LINK_TABLE, live / DATA_PATH]
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in private)
    for path in live.rglob("*"):
        content = path.read_bytes() if path.is_file() else b""
        if not any(place in (path, *path.parents) for place in private):
            assert not any(word.encode() in content for word in PRIVATE), path
    log = (live / "listen.log").read_text()
    assert log.splitlines() == listener.lines
    assert "Status: 4 results" in log


def test_review_shows_the_live_worklist_and_the_spooled_pixels(tmp_path, normal, bleed):
    uids = [images[0].StudyInstanceUID for images in (bleed, normal)]
    with listening(tmp_path, pictures=True, series="9") as listener, review(tmp_path) as served:
        assert served_order(served.url) == []
        listener.send([*normal, *another_series(normal[:5]), *another_series(bleed[:3])])
        listener.settled(2)
        assert served_order(served.url) == uids
        save_reading(served.url, uids[0], answer=["positive"])
        listener.send(another_series(bleed[3:]))
        listener.settled(3)
        counts = [request(f"{served.url}source", scan=uid)[1]["header"]["count"] for uid in uids]
        assert counts == [8, 5]
        pixels = request(f"{served.url}pixels", scan=uids[0], slice=4)[1]
        assert pixels == (bleed[4].pixel_array.astype("<i2") - 1024).tobytes()
    with listening(tmp_path, keep_days=0) as listener, review(tmp_path) as served:
        listener.logged("were deleted", 2)
        assert "has deleted" in request(f"{served.url}source", scan=uids[0])[1]["message"]
    assert [row["scan"] for row in rows_of(served.readings)] == uids[:1]


def test_an_evaluation_in_the_folder_keeps_its_report(tmp_path, normal, bleed, cli):
    with listening(tmp_path) as listener:
        listener.send([*normal, *bleed])
        lines = [f"{row['scan']},{row['prediction']}" for row in listener.settled(2)]
    (tmp_path / "labels.csv").write_text("\n".join(["scan,label", *lines]))
    arguments = ["--labels", tmp_path / "labels.csv", "--positive", "bleed", "-o", tmp_path]
    assert cli("evaluate", tmp_path / "predictions.csv", *arguments)[0] == 0
    evaluation = (tmp_path / "report.html").read_bytes()
    with listening(tmp_path) as listener:
        listener.send(another_series(normal, StudyInstanceUID="1.2.3.4.5.6.7"))
        listener.settled(1)
    assert (tmp_path / "report.html").read_bytes() == evaluation
    assert "1.2.3.4.5.6.7" in (tmp_path / "worklist.html").read_text()


def test_a_study_waits_until_it_is_quiet(tmp_path, normal):
    with listening(tmp_path, quiet_seconds=1.5) as listener:
        for part in (normal[:3], normal[3:6], normal[6:]):
            time.sleep(0.6)
            before = time.monotonic()
            listener.send(part)
        assert verdicts(listener.settled(1)) == ["normal"]
        assert time.monotonic() - before >= 1.5
        listener.logged("result 1 .* from 8 images")


def test_late_images_replace_the_result_and_a_repeat_does_not(tmp_path, bleed, predicted):
    with listening(tmp_path) as listener:
        listener.send(bleed[:2])
        (first,) = listener.settled(1)
        listener.send(bleed[2:])
        (second,) = listener.settled(2)
    assert second["probability"] in {row["probability"] for row in predicted} - {
        first["probability"]
    }
    assert f"replaces an earlier result ({first['prediction']}, probability" in second["note"]
    assert len(rows_of(tmp_path / "slices.csv")) == 8
    history = (tmp_path / "history.jsonl").read_bytes()
    assert len(history.splitlines()) == 2
    with listening(tmp_path) as listener:
        listener.send(bleed)
        assert listener.settled(1) == [second]
        for image in bleed:
            image.compress("1.2.840.10008.1.2.5", generate_instance_uid=False)
        listener.send(bleed[:5], abort=True)
        assert listener.settled(2) == [second]
    assert (tmp_path / "history.jsonl").read_bytes() == history


def test_other_pixels_under_the_same_uids_replace_the_result(tmp_path, normal, bleed):
    with listening(tmp_path) as listener:
        listener.send(normal)
        assert verdicts(listener.settled(1)) == ["normal"]
        for image, other in zip(normal, bleed, strict=True):
            image.PixelData = other.PixelData
        listener.send(normal)
        assert verdicts(listener.settled(2)) == ["bleed"]


def test_a_broken_transfer_is_not_negative_until_it_is_made_good(tmp_path, normal):
    with listening(tmp_path) as listener:
        listener.send(normal[:6], abort=True)
        (row,) = listener.settled(1)
        assert (row["prediction"], "broke off" in row["note"]) == ("indeterminate", True)
        listener.send(another_series(normal[:1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]))
        assert verdicts(listener.settled(2)) == ["indeterminate"]
        listener.send(normal[6:])
        assert verdicts(listener.settled(3)) == ["normal"]


def test_half_a_head_is_not_negative_even_if_its_transfer_ended_well(tmp_path, normal):
    model = brightness_model(Hemorrhage(image_size=64, windows="40/80"), offset=-9)
    with listening(tmp_path, model) as listener:
        listener.send(normal[:4])
        assert verdicts(listener.settled(1)) == ["indeterminate"]
        listener.send(normal[4:])
        assert verdicts(listener.settled(2)) == ["normal"]


def test_a_stop_in_the_middle_of_a_transfer(tmp_path, normal):
    with listening(tmp_path, quiet_seconds=60) as listener:
        association = associate(listener.port, normal)
        assert {association.send_c_store(image).Status for image in normal[:5]} == {0}
    with listening(tmp_path) as listener:
        (row,) = listener.settled(1)
    assert (row["prediction"], "listener stopped" in row["note"]) == ("indeterminate", True)


def test_an_association_that_stays_open_delays_nothing(tmp_path, normal):
    with listening(tmp_path) as listener:
        association = associate(listener.port, normal)
        for count, part in enumerate((normal[:5], normal[5:]), 1):
            assert {association.send_c_store(image).Status for image in part} == {0}
            listener.settled(count)
        association.abort()
        listener.logged("broke off")
    assert verdicts(listener.rows()) == ["normal"]


def test_images_that_come_during_scoring_put_the_result_off(tmp_path, bleed, monkeypatch):
    infer, late = Brightness._infer, [bleed[2:]]

    def interrupted(self, bags):
        if late:
            listener.send(late.pop())
        return infer(self, bags)

    with listening(tmp_path) as listener:
        monkeypatch.setattr(Brightness, "_infer", interrupted)
        listener.send(bleed[:2])
        listener.logged("result 1 .* from 8 images")


def test_images_are_deleted_and_their_result_stays(tmp_path, normal):
    with listening(tmp_path, keep_days=0) as listener:
        listener.send(normal)
        rows = listener.settled(1)
        listener.logged("deleted")
        assert listener.spooled() == []
        assert study_folder(tmp_path, rows[0]["scan"]) is None
        for count, repeat in enumerate((normal, normal[:3]), 2):
            listener.send(repeat)
            assert listener.settled(count) == rows
            listener.logged("were deleted", count)
        listener.send(another_series(normal, ConvolutionKernel="BONE"))
        (row,) = listener.settled(4)
    assert (row["prediction"], row["probability"]) == ("normal", rows[0]["probability"])
    assert "not part of this result" in row["note"]


def test_late_slices_of_a_deleted_series(tmp_path, normal, bleed):
    with listening(tmp_path, keep_days=0) as listener:
        listener.send([*normal[:6], *bleed[:7]])
        assert sorted(verdicts(listener.settled(2))) == ["bleed", "normal"]
        listener.logged("were deleted", 2)
        listener.send([*normal[6:], *bleed[7:]])
        assert sorted(verdicts(listener.settled(4))) == ["bleed", "indeterminate"]
        listener.logged("were deleted", 4)
        listener.send([*normal, *bleed])
        rows = listener.settled(6)
    assert sorted(verdicts(rows)) == ["bleed", "normal"]
    assert [scan.slices for scan in read_results(tmp_path).scans.values()] == [8, 8]


def test_patients_who_share_all_uids_get_a_result_each(tmp_path, normal, bleed):
    for image, other in zip(bleed, normal, strict=True):
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
            image[keyword].value = other[keyword].value
    with listening(tmp_path) as listener:
        listener.send([*normal, *bleed])
        assert sorted(verdicts(listener.settled(2))) == ["bleed", "normal"]


@pytest.mark.parametrize("private", ["88421077", "19470312"])
def test_a_uid_that_shows_the_patient_is_no_id(tmp_path, normal, private):
    for image in normal:
        image.PatientID, image.StudyInstanceUID = "88421077", f"1.2.3.{private}.1"
    with listening(tmp_path) as listener:
        listener.send(normal)
        assert private not in str([listener.settled(1), listener.lines])


def test_a_study_that_cannot_be_scored_costs_only_itself(tmp_path, studies, monkeypatch):
    for image in studies[0]:
        image.Modality = "MR"
    with listening(tmp_path) as listener:
        with monkeypatch.context() as patch:
            patch.setattr(Brightness, "_infer", lambda self, bags: {}["Quillfeather"])
            listener.send([*studies[0], *studies[1]])
            mri, failed = listener.settled(2)
        assert ("MRI" in mri["note"], "KeyError" in failed["note"]) == (True, True)
        assert "Quillfeather" not in str([failed, listener.lines])
        listener.send(studies[1])
        assert [row["status"] for row in listener.settled(3)] == ["refused", "ok"]


def test_a_study_that_kills_the_listener_is_put_off(tmp_path, studies, monkeypatch):
    infer, live, as_killed = Brightness._infer, tmp_path / "live", tmp_path / "as killed"

    def killed(self, bags):
        shutil.copytree(live, as_killed)
        return infer(self, bags)

    with listening(live, quiet_seconds=60) as listener:
        listener.send(studies[0])
    with monkeypatch.context() as patch:
        patch.setattr(Brightness, "_infer", killed)
        for _ in range(4):
            with listening(live, quiet_seconds=0.01) as listener:
                listener.settled(1)
            shutil.rmtree(live)
            as_killed.rename(live)
    with listening(live) as listener:
        listener.logged("Study 1: the listener died 4 times")
        listener.send(studies[1])
        assert [row["scan"] for row in listener.settled(1)] == [studies[1][0].StudyInstanceUID]


def test_a_result_that_cannot_be_saved_waits(tmp_path, normal, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("bagwise.workflows.listening.scoring._SECONDS_AFTER_FAILURE", 0.1)
    with listening(tmp_path, quiet_seconds=1, keep_days=0, dicom=True) as listener:
        listener.send(normal)
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fail)
            listener.logged("its result waits.*No space")
            assert len(listener.spooled()) == 8
        assert verdicts(listener.settled(1)) == ["normal"]
        wait_for(lambda: not listener.spooled())
    assert len(list((tmp_path / "dicom").iterdir())) == 3


def test_nothing_else_replaces_the_results(tmp_path, export, normal):
    with listening(tmp_path) as listener:
        listener.send(normal)
        rows = listener.settled(1)
    with pytest.raises(BagwiseError, match="another model"):
        listen(brightness_model(offset=1), tmp_path, port=0)
    with pytest.raises(BagwiseError, match="will not be overwritten"):
        predict(brightness_model(), export[0], tmp_path)
    assert listener.rows() == rows
