"""What the server gives to whom, and where it finds the pixels."""

import json
import shutil
import socket
import stat
from pathlib import Path
from urllib.parse import urlsplit

import nibabel
import numpy as np
import pytest

import bagwise
from bagwise.reports.pictures import data_uri
from bagwise.synthetic import heads
from bagwise.synthetic.dicom import write_series
from bagwise.tasks.ct import Slices, slab_spans
from bagwise.workflows.predict import predict
from bagwise.workflows.results.data_path import DATA_PATH
from bagwise.workflows.review import review
from bagwise.workflows.reviewing.registration import picture_of_each_slice, register
from tests.released.inputs import write_heads
from tests.support.brightness import brightness_model
from tests.support.browser import request, served_order

RELEASED = Path(__file__).parents[2] / "released" / "0.2.0"
ROUTES = ["", "worklist", "scan", "source", "pixels"]


def served_pixels(url, scan):
    header = request(f"{url}source", scan=scan)[1]["header"]
    slices = [request(f"{url}pixels", scan=scan, slice=n)[1] for n in range(header["count"])]
    shape = (-1, header["rows"], header["columns"])
    return np.frombuffer(b"".join(slices), header["dtype"]).reshape(shape)


def test_only_the_page_itself_is_answered(results):
    with review(results) as served:
        url, (_, host, token, *_) = served.url, urlsplit(served.url)
        assert host.startswith("127.0.0.1:")
        refused = [(f"http://{host}{path}", {}) for path in ("/", token[:-2] + "/", "/%C3%A9/")]
        refused += [(url, {"Host": name}) for name in ("example.org", "127.0.0.1.example.org")]
        refused += [
            (url, {"Origin": o}) for o in ("http://example.org", "null", "http://127.0.0.1")
        ]
        change = {"scan": "study-000", "answer": ["positive"]}
        for base, headers in refused:
            for route in ROUTES:
                status, content = request(base + route, headers=headers, scan="study-000", slice=0)
                assert (status, b"study" in content, token.encode() in content) == (403, 0, 0)
            assert request(f"{base}reading", body=change, headers=headers)[0] == 403
        as_form = {"Content-Type": "text/plain"}
        assert request(f"{url}reading", body=change, headers=as_form)[0] == 415
        assert not served.readings.exists()
        for path in ("run.json", DATA_PATH, "../run.json", "static/run.json", "pictures/"):
            assert request(url + path)[0] == 404
        tunnelled = {"Host": "localhost:9", "Origin": "http://localhost:9"}
        assert request(url, headers=tunnelled)[0] == 200
        assert [request(served.launch_url)[0] for _ in range(2)] == [302, 403]
    with review(results) as second:
        assert urlsplit(second.url).path != token


@pytest.mark.parametrize(
    "change",
    [
        {"scan": "../study-000", "answer": ["positive"]},
        {"scan": "study-000", "answer": ["maybe"]},
        {"scan": "study-000", "answer": ["positive", "negative"]},
        {"scan": "study-000", "marks": {"10": 1}},
        {"scan": "study-000", "marks": {"-1": 1}},
        {"scan": "study-000", "marks": {"1": 2}},
        {"scan": "study-000", "comment": "a" * 501},
        [],
    ],
)
def test_a_bad_change_is_refused_and_saves_nothing(results, change):
    with review(results) as served:
        assert request(f"{served.url}reading", body=change)[0] == 400
    assert not list(results.glob("readings*"))


def test_a_blind_reader_gets_the_same_bytes_whatever_the_model_said(results, export, tmp_path):
    class Contrary(type(brightness_model())):
        def _one(self, bag):
            return super()._one(255 - bag[::-1])

    other = brightness_model(Slices(image_size=64, windows="40/80"))
    predict(other, export, tmp_path / "first")
    other.__class__ = Contrary
    predict(other, export, tmp_path / "second")

    def everything(folder, blind):
        with review(folder, blind=blind) as served:
            ids = served_order(served.url, "informative")
            answers = [request(served.url + r, scan=id_)[1] for id_ in ids for r in ROUTES[2:4]]
            rows = request(f"{served.url}worklist")[1]["rows"]
            return request(served.url)[1], rows, answers

    assert everything(tmp_path / "first", True) == everything(tmp_path / "second", True)
    assert everything(tmp_path / "first", False) != everything(tmp_path / "second", False)


def test_the_pixels_are_exactly_the_scans(results, export):
    with review(results) as served:
        for scan in bagwise.read_scans(export)[:5]:
            np.testing.assert_array_equal(served_pixels(served.url, scan.id), scan.pixels())
        assert request(f"{served.url}pixels", scan="study-000", slice=10)[0] == 400
        assert "cannot be shown" in request(f"{served.url}source", scan="study-005")[1]["message"]


def test_fractions_of_a_unit_and_oblong_pixels_arrive(export, tmp_path):
    hu = bagwise.read_scans(export)[0].pixels().astype(np.float32) + 0.25
    nibabel.save(nibabel.Nifti1Image(hu.T, np.diag([-3.0, -4, 9, 1])), tmp_path / "head.nii")
    predict(brightness_model(), tmp_path / "head.nii", tmp_path / "out")
    with review(tmp_path / "out") as served:
        expected = bagwise.read_scans(tmp_path / "head.nii")[0].pixels()
        assert expected.dtype == np.float32
        np.testing.assert_array_equal(served_pixels(served.url, "head"), expected)
        assert request(f"{served.url}source", scan="head")[1]["header"]["aspect"] == 0.75


@pytest.mark.parametrize(("field", "box"), [(120, [0.2, 0.2, 0.6, 0.6]), (250, [-0.12, -0.12])])
def test_slabs_find_their_place_in_thin_slices(tmp_path, field, box):
    y, x = np.mgrid[-25:25, -25:25]
    hu = np.array([np.where(np.hypot(y - z % 4, x) < 6 + z, 60, -1000) for z in range(12)])
    write_series(
        tmp_path / "data" / "a", hu, key="a", spacing=4.0, thickness=1.25, body_part="HEAD"
    )
    task = Slices(image_size=64, windows="40/80", field_of_view=field)
    predict(brightness_model(task), tmp_path / "data", tmp_path / "out")
    with review(tmp_path / "out") as served:
        header = request(f"{served.url}source", scan="a")[1]["header"]
    assert header["box"][: len(box)] == pytest.approx(box)
    assert header["pictures"] == [0] * 4 + [1] * 4 + [2] * 4


def test_a_square_off_the_middle_is_found(export):
    hu = bagwise.read_scans(export)[0].pixels()[5:6]
    square = np.clip(hu[0, 3:43, 17:57] / 80 * 255, 0, 255).astype(np.uint8)
    view = {"pictures": [data_uri(square.repeat(3, 0).repeat(3, 1))], "slices": [0]}
    found = register(view, hu, (4.0, 4.0), {"windows": [[40, 80]], "field_of_view": 160})
    assert found.is_same_scan
    assert np.array(found.box) * 64 == pytest.approx([17, 3, 40, 40])


@pytest.mark.parametrize("gap", [0.5, 0.625, 1, 1.7, 2.5, 5])
def test_each_slice_gets_the_picture_of_its_slab(gap):
    spans = slab_spans(tuple(np.arange(120) * gap), 120, 5.0)
    expected = np.repeat(np.arange(len(spans)), spans[:, 1] - spans[:, 0])
    assert picture_of_each_slice((spans.sum(axis=1) - 1) // 2, 120).tolist() == expected.tolist()


def test_the_path_of_the_data_is_in_one_private_file(results):
    holding = [p for p in results.rglob("*") if p.is_file() and b"Jane" in p.read_bytes()]
    assert holding == [results / DATA_PATH]
    assert stat.S_IMODE(holding[0].stat().st_mode) == 0o600


def test_moved_data_is_named_again_and_other_data_is_not_shown(head_model, export, tmp_path):
    data = shutil.copytree(export, tmp_path / "Jane Roe")
    predict(head_model, data, tmp_path / "out")
    moved = data.rename(tmp_path / "moved")
    with review(tmp_path / "out") as served:
        answer = request(f"{served.url}source", scan="study-001")[1]
        assert "--data" in served.notes[0]
        assert "header" not in answer
        assert "stored pictures" in answer["message"]
        assert "Jane" not in answer["message"]
    # Two patients have changed places, and are known by their studies' UIDs.
    for old, new in [("study-000", "spare"), ("study-001", "study-000"), ("spare", "study-001")]:
        (moved / old).rename(moved / new)
    with review(tmp_path / "out", data=moved) as served:
        expected = bagwise.read_scans(export)["study-001"].pixels()
        np.testing.assert_array_equal(served_pixels(served.url, "study-001"), expected)
    # Without the UIDs, the pixels themselves tell.
    next((tmp_path / "out").glob("patient-ids*")).unlink()
    with review(tmp_path / "out", data=moved) as served:
        answer = request(f"{served.url}source", scan="study-001")[1]
        assert "not those that were scored" in answer["message"]
        assert request(f"{served.url}pixels", scan="study-001", slice=0)[0] == 400


def test_a_folder_of_the_first_release_opens_whole(tmp_path):
    write_heads(tmp_path / "export", 4, seed=0)
    folder = shutil.copytree(RELEASED / "results", tmp_path / "results")
    stored = json.loads((folder / "run.json").read_text())["scans"]
    with review(folder) as served:
        assert sorted(served_order(served.url)) == [scan["id"] for scan in stored]
        view = request(f"{served.url}scan", scan="head-1")[1]["view"]
        assert len(view["pictures"]) == len(view["heat"]) == len(view["scores"]) == 28
    with review(folder, data=tmp_path / "export") as served:
        expected = bagwise.read_scans(tmp_path / "export")["head-1"].pixels()
        np.testing.assert_array_equal(served_pixels(served.url, "head-1"), expected)
        header = request(f"{served.url}source", scan="head-1")[1]["header"]
        assert header["box"] == pytest.approx([-2 / 96, -2 / 96, 100 / 96, 100 / 96])
        assert header["scores"] == view["scores"]


def test_mistakes_on_the_command_line_are_named(cli, results, tmp_path):
    heads.write_studies(tmp_path / "other", 1, seed=9, size=64, slices=3)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, expected in [
            ([tmp_path / "other"], "holds no results"),
            ([results, "--port", taken.getsockname()[1]], "in use"),
            ([results, "--data", tmp_path / "other"], "holds none of these scans"),
            ([results, "--order", "label-errors"], "--labels"),
            ([results, "--order", "informative", "--blind"], "betrays"),
            ([results, "--order", "best"], "Choose from"),
            ([results, "--readings", results / "mine.xlsx"], "saved as CSV"),
            ([results, "--readings", results / "predictions.csv"], "not a sheet of readings"),
        ]:
            status, _, complaint = cli("review", *arguments)
            assert status == 2
            assert expected in complaint
