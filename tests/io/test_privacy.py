import pytest

from bagwise.io.privacy import PersonalDetails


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
