import zipfile
from dataclasses import fields

import nibabel
import pytest

from bagwise import read_scans
from bagwise.io.discovery.privacy import PersonalDetails
from tests.support.dicom import make_uid, nifti_image, phantom, write_series


@pytest.mark.parametrize(
    ("name", "text", "found"),
    [
        ("Fäkeman^Testina", "FAKEMAN_T_ct", True),
        ("Fäkeman^Testina", "faekeman", True),
        ("Fäkeman^Testina", "export-testina2", True),
        ("Xx^Yy", "XxYy", True),
        ("Xx^Yy", "yy_ct", True),
        ("Test^Patient", "Patient Test 3", True),
        ("Test^Patient", "patient3", False),
        ("Ain^Zed", "brain series", False),
        ("Anonymous", "anonymous-007", False),
        ("", "ct_1961-02-03", True),
        ("", "03.02.1961", True),
        ("", "03Feb1961", True),
        ("", "19610204", False),
    ],
)
def test_names_and_birth_dates_are_recognised_in_any_spelling(name, text, found):
    assert PersonalDetails(name, "19610203").occur_in(text) is found


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("王^芳", "王芳"),
        ("王^芳", "WANG_FANG"),
        ("Wang^Fang", "王芳"),
        ("김^민수", "Kim Minsu"),
        ("Højgård^Åse", "HOJGARD"),
        ("Wałęsa^Michał", "walesa_m"),
        ("Yıldız^Işıl", "YILDIZ"),
        ("Köhler^Jörg", "K_hler"),
        ("Köhler^Jörg", "Khler"),
        ("K?hler^J?rg", "Köhler"),
        ("Koehler^Joerg", "Köhler"),
        ("Жуков^Юрий", "Zhukoff_J"),
        ("Παπαδάκης^Νίκος", "papadakis"),
        ("محمود^خالد", "Mahmoud"),
        ("Жуков^Юрий", "Жуков".encode("cp866").decode("cp437")),
        ("王^芳", "王芳".encode("gbk").decode("cp437")),
        ("山田^太郎", "山田".encode("cp932").decode("cp437")),
        ("Wałęsa^Michał", "Wałęsa".encode("cp1250").decode(errors="surrogateescape")),
    ],
)
def test_a_name_is_recognised_in_another_script_or_code_page(name, text):
    details = PersonalDetails(name)
    assert details.occur_in(text)
    assert not any(map(details.occur_in, ["study-007", "病例1", "Schädel nativ", "export", "P12"]))


def test_a_name_in_a_zip_s_code_page_is_hidden(tmp_path):
    name = {"PatientName": "Жуков^Юрий", "SpecificCharacterSet": "ISO_IR 192"}
    paths = write_series(tmp_path / "loose", **name)
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for path in paths:
            archive.write(path, f"XXXXX/{path.name}")
    content = (tmp_path / "export.zip").read_bytes().replace(b"XXXXX", "Жуков".encode("cp866"))
    (tmp_path / "export.zip").write_bytes(content)
    assert read_scans(tmp_path / "export.zip")[0].id == make_uid("a")


@pytest.mark.parametrize("folder", ["7301942", "0007301942_ct", "ACC-550123", "acc550123"])
@pytest.mark.parametrize("name", ["Fakeman^Testina", "Anonymous"])
def test_a_hospital_s_number_is_hidden_and_a_pseudonym_is_only_the_id(tmp_path, folder, name):
    numbers = {"PatientID": "7301942", "AccessionNumber": "ACC-550123"}
    write_series(tmp_path / folder, name="7301942_{n}.dcm", PatientName=name, **numbers)
    (scan,) = read_scans(tmp_path)
    assert scan.id == (folder if name == "Anonymous" else make_uid("a"))
    assert scan.sources[0] == "instance 1"


def test_an_anonymisers_code_is_no_name():
    assert not PersonalDetails("XQ-0042", patient_id="XQ-0042").occur_in("XQ-0042")
    assert PersonalDetails("Fakeman", patient_id="Fakeman").occur_in("Fakeman")


def test_files_without_a_readable_header_do_not_give_the_name_away(tmp_path):
    paths = write_series(tmp_path / "a", name="Fakeman_{n}.dcm", PatientName="Fakeman^Testina")
    paths[2].write_bytes(b"")
    nibabel.save(nifti_image(phantom()), tmp_path / "fakeman-converted.nii")
    (tmp_path / "FAKEMAN.zip").write_bytes(b"half a zip")
    scans = read_scans(tmp_path)
    assert (len(scans), scans["a"].refusal[:19]) == (3, "One file is damaged")
    shown = [[getattr(scan, field.name) for field in fields(scan) if field.repr] for scan in scans]
    assert (
        "fakeman"
        not in repr([shown, *((s, s.sources, vars(s.identifiers)) for s in scans)]).lower()
    )
