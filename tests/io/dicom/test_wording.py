import pytest

from bagwise.tasks.registry import task_class
from tests.support.dicom import only_scan, phantom, write_series

PLAIN = [
    *("HEAD W_O CONTRAST", "HEAD + C-SPINE", "zonder contrast", "bez kontrastu", "Head wo 5mm"),
    *("CRANE SANS IV", "ENCEFALO SENZA MDC", "头颅平扫", "Без контраста", "Schädel ohne KM"),
    *("CTA protocol non-contrast", "Crânio s/ contraste", "kontrastsız", "頭部単純", "Head C-"),
    *(
        "POST FOSSA",
        "HEAD W/WO CONTRAST",
        "Unenhanced",
        "非造影",
        "Head w/o IV contrast",
        "2.5/5mm",
    ),
    *("PreContrast", "Brain post-op", "CRANEO SIN CONTRASTE", "Hjerne uten kontrast", "Head W 80"),
    "Head (enhanced conversion)",
]
ENHANCED = [
    *("HEAD W/WO POST CONTRAST", "CT HEAD W IV", "CTA HEAD W/O MAR", "WILLIS", "CRANE AVEC IV"),
    *("ENCEFALO CON MDC", "头颅增强", "С контрастом", "met contrast", "z kontrastem", "HEAD +C"),
    *(
        "Schädel mit KM",
        "頭部造影",
        "kontrastlı",
        "CRANE APRÈS INJECTION",
        "Head_C+_5mm",
        "CT 55cc",
    ),
    *("Crânio c/ contraste", "Hjärna med kontrast", "PostContrast"),
]
NO_AGENT = ["ANONYMIZED", "NIL", "0 ML", "XXXX", "Removed by CTP", "keine", "NO IV", "9f3a77c01b"]
AGENTS = ["NON-IONIC", "NO ORAL, IV OMNIPAQUE", "Iomeron 400", "APPLIED", "碘海醇", "Hexabrix"]


@pytest.mark.parametrize(
    ("keyword", "texts", "refused"),
    [
        ("SeriesDescription", PLAIN, False),
        ("SeriesDescription", ENHANCED, True),
        ("ContrastBolusAgent", NO_AGENT, False),
        ("ContrastBolusAgent", AGENTS, True),
    ],
)
def test_contrast_is_known_in_any_wording(tmp_path, keyword, texts, refused):
    wrong = []
    for n, text in enumerate(texts):
        tags = {keyword: text, "SpecificCharacterSet": "ISO_IR 192"}
        write_series(tmp_path / str(n), phantom(1), **tags)
        if bool(task_class("hemorrhage").rejection_reason(only_scan(tmp_path / str(n)))) != refused:
            wrong.append(text)
    assert wrong == []


@pytest.mark.parametrize("tags", [{"Manufacturer": "Zork"}, {"SeriesDescription": "Head plain"}])
def test_an_unknown_dummy_agent_is_known_by_the_other_tags(tmp_path, tags):
    write_series(tmp_path, ContrastBolusAgent="Zork", **tags)
    assert not only_scan(tmp_path).contrast
