import nibabel
import pytest

from bagwise import read_scans
from bagwise.io.discovery.privacy import PersonalDetails
from tests.support.dicom import nifti_image, phantom, write_series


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
    assert (
        "fakeman"
        not in repr([(scan, scan.sources, vars(scan.identifiers)) for scan in scans]).lower()
    )
