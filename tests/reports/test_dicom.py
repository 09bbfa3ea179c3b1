import io
import shutil
import subprocess

import highdicom as hd
import numpy as np
import pydicom
import pytest
from pydicom.sr.coding import Code

from bagwise import BagwiseError
from bagwise.data.labels import MultilabelEncoder
from bagwise.reports.dicom.objects import KeySlice, dicom_objects
from bagwise.reports.results import ModelInfo, ScanResult
from bagwise.synthetic import heads
from bagwise.workflows.predict import predict
from tests.support.brightness import brightness_model
from tests.support.dicom import item
from tests.support.outputs import rows_of

KINDS = ("summary", "key-images", "report")
MODEL = ModelInfo(
    name="att-gp", task="ct", label_encoder=MultilabelEncoder(("subdural",)), thresholds=[0.5, 0.5]
)
RESULT = ScanResult(
    id="a",
    key="a",
    status="ok",
    verdict="positive",
    prediction="hémorragie",
    probability=0.875,
    uncertainty=0.25,
    probabilities=[0.5],
    warning="Slices are missing.",
)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pacs")
    heads.write_studies(folder / "export", 2, seed=3, size=64, slices=8)
    predict(brightness_model(), folder / "export", folder / "out", dicom=True)
    return folder


@pytest.fixture
def header(exported):
    return pydicom.dcmread(exported / "export/study-000/000.dcm", stop_before_pixels=True)


def objects_for(header, frames=(None,)):
    picture, heat = np.full((32, 32), 100, np.uint8), np.ones((4, 4))
    slices = [
        KeySlice(header=header, frame=frame, number=0, score=0.5, picture=picture, heat=heat)
        for frame in frames
    ]
    return dicom_objects(RESULT, MODEL, slices, oriented=False)


@pytest.mark.parametrize(
    ("character_set", "text"),
    [("ISO_IR 100", "Schädel nativ"), ("ISO_IR 144", "КТ головы"), ("GB18030", "头部平扫")],
)
def test_text_in_copied_sequences_is_converted(header, character_set, text):
    header.SpecificCharacterSet, header.PatientName = character_set, f"{text}^A"
    code = item(CodeValue="1", CodingSchemeDesignator="99X", CodeMeaning=text)
    header.ProcedureCodeSequence = [code]
    header.PhysiciansOfRecordIdentificationSequence = [
        item(PersonIdentificationCodeSequence=[code], InstitutionName=text)
    ]
    header.save_as(file := io.BytesIO())
    for content in objects_for(pydicom.dcmread(io.BytesIO(file.getvalue()))).values():
        written = pydicom.dcmread(io.BytesIO(content))
        assert (
            written.PatientName.family_name == written.ProcedureCodeSequence[0].CodeMeaning == text
        )
        (physician,) = written.PhysiciansOfRecordIdentificationSequence
        assert physician.PersonIdentificationCodeSequence[0].CodeMeaning == text


def validator_errors(content, tmp_path):
    if not shutil.which("dciodvfy"):
        pytest.skip("needs dciodvfy, from dicom3tools")
    (tmp_path / "object.dcm").write_bytes(content)
    done = subprocess.run(["dciodvfy", tmp_path / "object.dcm"], capture_output=True)
    lines = done.stderr.decode(errors="replace").splitlines()
    assert {"SCImage", "KeyObjectSelectionDocument", "ComprehensiveSR"} & set(lines)
    return [line for line in lines if line.startswith("Error") or "Error -" in line]


def test_the_objects_read_back_and_point_at_the_top_slices(exported):
    row = rows_of(exported / "out/predictions.csv")[1]
    sources = [
        pydicom.dcmread(exported / f"export/study-001/{int(number):03d}.dcm")
        for number in row["top_slices"].split()
    ]
    uids = [source.SOPInstanceUID for source in sources]
    paths = [next(exported.glob(f"out/dicom/study-001_*_{kind}.dcm")) for kind in KINDS]
    summary = hd.imread(paths[0])
    keys = hd.ko.KeyObjectSelectionDocument.from_dataset(pydicom.dcmread(paths[1]))
    report = hd.sr.srread(paths[2])

    assert [item.ReferencedSOPInstanceUID for item in summary.SourceImageSequence] == uids
    assert [item.referenced_sop_instance_uid for item in keys.content.get_references()] == uids
    assert keys.resolve_reference(uids[0])[1] == sources[0].SeriesInstanceUID
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    whole, *slices = report.content.get_image_measurement_groups()
    assert [group.source_images[0].referenced_sop_instance_uid for group in slices] == uids
    (probability,) = whole.get_measurements(Code("probability", "99BAGWISE", "Probability"))
    assert probability.value == pytest.approx(float(row["probability"]), abs=1e-6)
    assert summary.pixel_array.std() > 10

    made = (summary, keys, report)
    assert len({item.SeriesInstanceUID for item in (*made, sources[0])}) == 4
    for keyword in ("StudyInstanceUID", "PatientID", "PatientName", "StudyDescription"):
        assert [item.get(keyword) for item in made] == [sources[0].get(keyword)] * 3
    assert {item.Manufacturer for item in made} == {"bagwise"}


@pytest.mark.parametrize("kind", KINDS)
def test_the_objects_are_valid(exported, kind, tmp_path):
    path = next(exported.glob(f"out/dicom/*_{kind}.dcm"))
    assert validator_errors(path.read_bytes(), tmp_path) == []


def test_a_source_with_little_but_its_uids_gives_valid_objects(header, tmp_path):
    bare = pydicom.Dataset()
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "Rows", "Columns"):
        bare[keyword] = header[keyword]
    for content in objects_for(bare).values():
        assert validator_errors(content, tmp_path) == []


def test_frames_are_referred_to_by_number(header, tmp_path):
    header.SOPClassUID, header.NumberOfFrames = pydicom.uid.EnhancedCTImageStorage, 9
    objects = objects_for(header, frames=(7, 2))
    for kind, content in objects.items():
        elements = pydicom.dcmread(io.BytesIO(content)).iterall()
        frames = [item.value for item in elements if item.keyword == "ReferencedFrameNumber"]
        assert frames[:2] == [7, 2], kind
        assert validator_errors(content, tmp_path) == []


def test_a_name_in_another_character_set_survives(header):
    header.SpecificCharacterSet, header.PatientName = "ISO_IR 100", "Synthétique^Fantôme"
    header.StudyDescription = "Crâne"
    file = io.BytesIO()
    header.save_as(file)
    for content in objects_for(pydicom.dcmread(io.BytesIO(file.getvalue()))).values():
        made = pydicom.dcmread(io.BytesIO(content))
        assert (made.PatientName, made.StudyDescription) == ("Synthétique^Fantôme", "Crâne")


def test_a_source_without_valid_uids_is_declined(header):
    del header.StudyInstanceUID
    with pytest.raises(BagwiseError, match="no valid StudyInstanceUID"):
        objects_for(header)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_real_scans_get_valid_objects_or_a_note(real_data, tmp_path):
    stripped = predict(brightness_model(), real_data / "dicom/rsna_one_scan", tmp_path, dicom=True)
    (result,) = stripped.run.scans.values()
    assert result.probability is not None
    assert "No DICOM objects" in result.note
    predict(brightness_model(), real_data / "dicom/philips_phantom_study", tmp_path, dicom=True)
    paths = list(tmp_path.glob("dicom/*"))
    assert len(paths) == 3
    assert [validator_errors(path.read_bytes(), tmp_path) for path in paths] == [[]] * 3
