import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_array_equal

from bagwise import BagwiseError, read_scans
from bagwise.io.identifiers import Identifiers, Identity
from bagwise.io.labels.slices import read_slice_labels
from bagwise.tasks.registry import sheet_conventions
from bagwise.workflows.inputs.sheets import join_labels
from bagwise.workflows.options import Columns
from tests.support.dicom import make_uid, phantom, write_series

TWO_SLICES = phantom(2)
CONVENTIONS = sheet_conventions("hemorrhage")


@pytest.fixture
def sheet(tmp_path):
    def write(text):
        """A string is a CSV file with ` / ` between its lines; a pair is rows and merged cells."""
        if not isinstance(text, str):
            book = openpyxl.Workbook()
            for row in text[0]:
                book.active.append(row)
            for cells in text[1]:
                book.active.merge_cells(cells)
            book.save(tmp_path / "sheet.xlsx")
            return tmp_path / "sheet.xlsx"
        (tmp_path / "sheet.csv").write_text(text.replace(" / ", "\n"), encoding="utf-8")
        return tmp_path / "sheet.csv"

    return write


@pytest.fixture
def join(sheet):
    """The labels by scan ID, and everything else that was found."""

    def run(text, scans="abc", **columns):
        identities = [Identity(s) if isinstance(s, str) else Identity.of(s) for s in scans]
        labels = join_labels(sheet(text), identities, Columns(**columns))
        ids = [identities[bag].id for bag in labels.bags]
        return dict(zip(ids, np.asarray(labels.y).tolist(), strict=True)), labels

    return run


def test_ids_stay_text(join):
    ids = ["007", "7", "12E3", "12000", "1.10", "1.1", "NA", "=1+1"]
    rows = " / ".join(f"{name},{n % 2}" for n, name in enumerate(ids)).replace("=", "'=")
    found, labels = join(f"scan,label / {rows}", ids)
    assert found == {name: n % 2 for n, name in enumerate(ids)}
    assert labels.notes == []


def test_dropped_zeros_are_joined_and_noted_where_that_is_unique(join):
    scans = ["049", "050", "07", "007", "1.01", "Case_A"]
    found, labels = join("id,label / 49,1 / 50.0,0 / 7,1 / 1.1,1 / case-a,0", scans)
    assert found == {"049": 1, "050": 0, "Case_A": 0}
    assert "leading zeros" in labels.notes[0]
    assert [row.name for row in labels.unmatched_rows] == ["7", "1.1"]


@pytest.mark.parametrize(
    "text",
    [
        "scan,hemorrhage / a,1 / b,0 / c,",
        "\ufeffBleeds, 2024;; / ;; / SCAN;Hemorrhage;Age / A;WAHR;3,5 / ;; / B;FALSCH;7 / C;;1",
        "sep=; / Label;Folder / yes;a / No;b / ;c / 1;Total",
        "No.\tWhich\tFinding / 1\ta\tPositive / 2\tb\tnegative",
        ",scan,fold,target / 0,a,0,1.0 / 1,b,1,0.00e+00 / 2,a,0,TRUE",
        "scan,subdural hemorrhage,any hemorrhage,fracture / a,0,1,0 / b,0,0,1",
    ],
)
def test_sheets_as_people_write_them_give_the_same_labels(join, text):
    found, labels = join(text)
    assert (found, labels.pos_label, list(labels.unlabelled)) == ({"a": 1, "b": 0}, 1, [2])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("scan,label / a,1 /  / b,0 / c,?", r"row 5: '\?'"),
        ("scan,label / a,yes / b,yes / c,maybe", "row 4: 'maybe'"),
        ("scan,label / a,bleed / b,bleed / c,?", r"row 4: '\?'"),
        ("scan,label / a,1 / b,0 / c,-1", "row 4: '-1'"),
        ("scan,label / a,1 / b,0 / c,2", "row 4: '2'.*--classes"),
        ("scan,label / a,1 / b,0 / a,0", "rows 2 and 4 disagree"),
        ("scan,fracture,edema / a,1,0 / b,0,1", "--label-column"),
        ("scan,label,prior ICH / a,1,0 / b,0,1", "'label', 'prior ICH'.*--label-column"),
        ("scan,no hemorrhage / a,1 / b,0", "--positive 0"),
        ("scan,No_Hemorrhage,ICH on CT / a,1,0 / b,0,1", "--label-column"),
        ("scan,ICH-free / a,yes / b,no", "--positive 0"),
        ("scan,sex / a,F / b,M", "no column of labels"),
        ("left,right,label / a,b,1 / b,a,0", "--id-column"),
        ("scan,label / x,1 / y,0", "labels none of the scans"),
        ("a,1 / b,0 / c,1", "header row"),
    ],
)
def test_an_ambiguous_sheet_is_an_error_that_names_the_cause(join, text, cause):
    with pytest.raises(BagwiseError, match=cause):
        join(text)


@pytest.mark.parametrize(
    ("header", "chosen"),
    [
        ("label,Hemorrhage (yes/no)", "Hemorrhage (yes/no)"),
        ("label,has_ICH", "has_ICH"),
        ("prior ICH,ICH?", "ICH?"),
        ("no hemorrhage,hemorrhage", "hemorrhage"),
        ("fracture,ICH on CT", "ICH on CT"),
        ("fracture,Bleed (0 = no bleed)", "Bleed (0 = no bleed)"),
        ("fracture,hemorrhage vs no hemorrhage", "hemorrhage vs no hemorrhage"),
    ],
)
def test_a_heading_that_says_only_hemorrhage_wins(join, header, chosen):
    found, labels = join(f"scan,{header} / a,0,1 / b,1,0")
    assert (found, labels.names) == ({"a": 1, "b": 0}, (chosen,))


def test_a_column_of_absence_is_read_once_its_positive_value_is_named(join):
    assert join("scan,no bleed / a,1 / b,0", positive="0")[1].pos_label == 0


def test_the_positive_class_is_named_and_never_guessed(join):
    text = "scan,diagnosis / a,Hemorrhage / b,normal / c,hemorrhage "
    assert join(text)[1].pos_label is None
    found, labels = join(text, positive="hemorrhage")
    assert (found, labels.pos_label) == (
        {"a": "hemorrhage", "b": "normal", "c": "hemorrhage"},
        "hemorrhage",
    )
    assert join("scan,label / a,1 / b,2", positive="2")[1].pos_label == 2
    with pytest.raises(BagwiseError, match="'bleed' is not in the column"):
        join(text, positive="bleed")


def test_classes_and_several_labels(join):
    found, _ = join("scan,type / a,SDH / b,none / c,edh", classes=("none", "SDH", "EDH"))
    assert found == {"a": "SDH", "b": "none", "c": "EDH"}
    _, labels = join("scan,x,z / a,1,yes / b,,0 / c,,", labels=("x", "Z"))
    assert_array_equal(labels.y, [[1, 1], [np.nan, 0]])
    assert labels.as_text() == {0: "x + z", 1: "none"}


def test_what_is_unmatched_is_listed_with_near_matches(join):
    _, labels = join("scan,label / study-1,1 / stduy-2,0", ["study-1", "study-2"])
    assert labels.notes == [
        "Rows without a scan: row 3 ('stduy-2'), which is close to study-2.",
        "Unlabelled, with no row: study-2.",
    ]


@pytest.mark.parametrize("name", [str, make_uid, "acc-{}".format, "patient-{}".format])
def test_a_sheet_may_use_any_name_of_a_study(tmp_path, join, name):
    for key in "ab":
        write_series(tmp_path / "data" / key, TWO_SLICES, key=key)
    scans = read_scans(tmp_path / "data")
    assert join(f"id,label / {name('b')},0 / {name('a')},1", scans)[0] == {"a": 1, "b": 0}


def test_numbers_of_different_kinds_are_not_mixed_up(join):
    scans = [Identity(a, Identifiers(patient_id=b)) for a, b in ("12", "21", "39")]
    assert join("PatientID,label / 1,1 / 2,0", scans)[0] == {"1": 0, "2": 1}
    assert join("scan,label / 1,1 / 2,0 / 9,1", scans)[0] == {"1": 1, "2": 0}
    with pytest.raises(BagwiseError, match="fits both scan and PatientID"):
        join("id,label / 1,1 / 2,0", scans)


@pytest.mark.parametrize("patient", ["P{}".format, "folder{}".format])
def test_a_patients_label_is_not_spread_over_studies_unasked(tmp_path, join, patient):
    for key, number in (("a", 1), ("b", 1), ("c", 2)):
        folder = tmp_path / f"data/folder{number}" / key
        write_series(folder, TWO_SLICES, key=key, PatientID=f"P{number}")
    scans, text = read_scans(tmp_path / "data"), f"patient,label / {patient(1)},1 / {patient(2)},0"
    found, labels = join(text, scans)
    assert found == {"folder2": 0}
    assert "--per-patient" in labels.notes[-1]
    assert join(text, scans, per_patient=True)[0] == {"a": 1, "b": 1, "folder2": 0}


def test_rsna_rows_label_a_scan_by_any_slice(tmp_path, sheet, join):
    rows = ["ID,Label"]
    for study, truths in enumerate([(0, 1), (0, 0), (0, None)]):
        name = f"ID_{study}abcdef0{{n}}"
        write_series(tmp_path / "data", TWO_SLICES, name=f"{name}.dcm", key=study)
        for n, truth in enumerate(truths):
            kinds = {"any": truth, "subdural": truth, "epidural": 0} if truth is not None else {}
            rows += [f"{name.format(n=n)}_{kind},{value}" for kind, value in kinds.items()]
    scans, text = read_scans(tmp_path / "data"), "\n".join(rows)
    found, labels = join(text, scans)
    assert (found, labels.names) == ({make_uid(0): 1, make_uid(1): 0}, ("hemorrhage",))
    assert join(text, scans, labels=("any", "epidural"))[0][make_uid(0)] == [1, 0]
    first = scans[make_uid(0)]
    assert_array_equal(
        read_slice_labels(sheet(text), [first], [first.sources], CONVENTIONS), [[0, 1]]
    )


def test_cq500_reads_label_a_scan_by_majority(tmp_path, join):
    for n in (1, 10, 11):
        code = f"CQ500-CT-{n}"
        folder = tmp_path / f"data/CQ500CT{n} CQ500CT{n}/Unknown Study/CT Plain"
        write_series(folder, TWO_SLICES, key=n, PatientName=code, PatientID=code)
    header = "name,Category,R1:ICH,R1:BleedLocation-Left,R2:ICH,R2:BleedLocation-Left,R3:ICH"
    rows = "CQ500-CT-1,B1,1,0,0,0,1 / CQ500-CT-10,B2,0,0,1,1,0 / CQ500-CT-11,B2,1,0,,0,0"
    scans = read_scans(tmp_path / "data")
    for known in (scans, [scan.id for scan in scans]):
        found, labels = join(f"{header} / {rows}", known)
        assert (found, labels.names) == (
            {"CQ500CT1 CQ500CT1": 1, "CQ500CT10 CQ500CT10": 0},
            ("ICH",),
        )


def test_slice_labels_go_by_source_before_number(sheet):
    identities, sources = [Identity("049"), Identity("b")], [["3.jpg", "2.jpg", "1.jpg"], [""] * 2]
    text = "scan,slice,source,hemorrhage / 49,0,1.jpg,1 / 49,1,2.jpg,0 / b,1,x,yes"
    first, second = read_slice_labels(sheet(text), identities, sources, CONVENTIONS)
    assert_array_equal(first, [np.nan, 0, 1])
    assert_array_equal(second, [np.nan, 1])
    for rows, cause in (("b,1,0 / b,2,1", "row 3.*count from 0"), ("b,1,0 / b,1,1", "row 2")):
        with pytest.raises(BagwiseError, match=cause):
            read_slice_labels(sheet(f"scan,slice,label / {rows}"), identities, sources, CONVENTIONS)


SUBTYPES = [["a", 0, 1, 1], ["b", 0, 0, 0], ["c", 1, 0, 1]]
GROUPED = [["Scan", "Hemorrhage"], [None, "Epidural", "Subdural", "Any"], *SUBTYPES]


@pytest.mark.parametrize(
    "content",
    [
        (GROUPED, ["A1:A2", "B1:D1"]),
        (GROUPED, []),
        ([["Head CT audit"], *GROUPED], ["A1:D1", "A2:A3", "B2:D2"]),
        "Scan,Hemorrhage,, / ,EDH,SDH,Any / a,0,1,1 / b,0,0,0 / c,1,0,1",
        ",Hemorrhage,, / Scan,EDH,SDH,Any / a,0,1,1 / b,0,0,0 / c,1,0,1",
        "Scan,ICH,,,, / ,EDH,SDH,SAH,IVH,Any / a,0,1,0,0,1 / b,0,0,0,0,0 / c,1,0,0,0,1",
        "Scan,Hemorrhage, / ,No,Yes / a,0,1 / b,1,0 / c,0,1",
        "Scan,Hemorrhage,,Fracture / ,Absent,Present, / a,,x,0 / b,x,,1 / c,,x,1",
        ",Hemorrhage, / Scan,No,Yes / a,,1 / b,1, / c,,1",
        "Scan,Hemorrhage / ,(0 = no; 1 = yes) / a,1 / b,0 / c,1",
        ([["scan", "ICH"], ["a", 1], ["c"], ["b", 0]], ["B2:B3"]),
    ],
)
def test_two_header_rows_and_merged_cells_are_read_as_they_show(join, content):
    found, labels = join(content)
    assert (found, labels.notes) == ({"a": 1, "b": 0, "c": 1}, [])


def test_a_subheading_can_be_named(join):
    assert join((GROUPED, []), labels=("epidural",))[0] == {"a": 0, "b": 0, "c": 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Scan,Hemorrhage,, / ,EDH,SDH,Fracture / a,0,1,0 / b,0,0,1", "--label-column"),
        ("Scan,Hemorrhage, / ,Reader A,Reader B / a,0,1 / b,0,0", "--label-column"),
        ("Scan,Hemorrhage / ,Absent / a,0 / b,1", "--positive 0"),
        ("Scan,ICH / ,1 = no; 0 = yes / a,0 / b,1", "--positive 0"),
    ],
)
def test_a_second_header_row_that_leaves_doubt_is_an_error(join, text, cause):
    with pytest.raises(BagwiseError, match=cause):
        join(text)


@pytest.mark.parametrize(
    "path",
    [r"D:\study\ct\{}.nii.gz", "/data/{}/ct.nii", "/data/7/{}/DICOM/", r"\\nas\ct\{}", "./{}.nii"],
)
def test_a_path_names_the_scan_of_its_file_or_folder(join, path):
    rows = " / ".join(f"{path.format(s)},{y}" for s, y in (("s1", 1), ("s2", 0), ("s9", 1)))
    found, labels = join(f"Image,ICH / {rows}", ["s1", "s2", "s3", "7"])
    assert (found, [row.row for row in labels.unmatched_rows]) == ({"s1": 1, "s2": 0}, [4])


def test_two_paths_with_one_file_name_are_not_joined_to_one_scan(join):
    text = "file,ICH / north/s1.nii,1 / south/s1.nii,1 / north/s2.nii,0"
    assert join(text, ["s1", "s2"])[0] == {"s2": 0}


def test_redcaps_repeating_rows_are_one_record(join):
    scans = [Identity(s, Identifiers(accession=f"A-{s}")) for s in "abc"]
    header = "record_id,redcap_repeat_instrument,redcap_repeat_instance,mrn,accession,ich___1"
    rows = "1,,,P1,, / 1,read,1,,A-a,1 / 1,read,2,,A-b,0 / 2,,,P2,, / 2,read,1,,A-c,0"
    found, labels = join(f"{header} / {rows}", scans)
    assert (found, labels.notes) == ({"a": 1, "b": 0, "c": 0}, [])
    assert labels.groups[0] == labels.groups[1] != labels.groups[2]
    # A label on the record's own row is a patient's, and is not spread over two studies.
    rows = "1,,,P1,,1 / 1,read,1,,A-a, / 1,read,2,,A-b, / 2,,,P2,,0 / 2,read,1,,A-c,"
    assert join(f"{header} / {rows}", scans)[0] == {"c": 0}


def test_long_numbers_that_excel_rounded_are_an_error(join):
    numbers = [5200110000007771, 5200110000007770, 5200110000008882]
    scans = [
        Identity(s, Identifiers(accession=str(n))) for s, n in zip("abc", numbers, strict=True)
    ]
    for content in (
        "accession,ICH / 5.20011E+15,1 / 5.20011E+15,0",
        "exam;ICH / 5,20011E+15;1 / 5,20011E+15;0",
        "accession,ICH / 5200110000007770,1 / 5200110000008880,0",
        ([["accession", "ICH"], [5200110000007770, 1], [str(numbers[2]), 0]], []),
    ):
        with pytest.raises(BagwiseError, match="row 2: Excel has shortened") as error:
            join(content, scans)
        assert "520011" not in str(error.value)
    assert join(f"accession,ICH / {numbers[1]},1 / {numbers[2]},0", scans)[0] == {"b": 1, "c": 0}
    stamps = ["20240101120000000", "20240102120000000"]
    assert join(f"scan,ICH / {stamps[0]},1", stamps)[0] == {stamps[0]: 1}


@pytest.mark.parametrize("tick", ["1", "x", "✓"])
def test_a_subtype_column_of_ticks_and_blanks_has_negatives(join, tick):
    text = f"scan,ICH,epidural / a,1,{tick} / b,0, / c,1, / d,,"
    assert join(text, "abcd", labels=("epidural",))[0] == {"a": 1, "b": 0, "c": 0}
    found, labels = join(text, "abcd", labels=("ICH", "epidural"))
    assert found == {"a": [1, 1], "b": [0, 0], "c": [1, 0]}
    assert "A blank under 'epidural' is read as 0" in labels.notes[0]


def test_only_a_subtype_is_ruled_out_by_a_negative_scan(join):
    text = "scan,ICH,SDH,fracture / a,1,1,0 / b,0,, / c,1,,1 / d,1,0,0"
    _, labels = join(text, "abcd", labels=("ICH", "SDH", "fracture"))
    assert_array_equal(labels.y, [[1, 1, 0], [0, 0, np.nan], [1, np.nan, 1], [1, 0, 0]])


@pytest.mark.parametrize("heading", ["case_id", "Participant ID", "PatID", "record_id"])
def test_other_headings_for_the_patient(join, heading):
    _, labels = join(f"{heading},slide_id,label / p,a,1 / p,b,1 / q,c,0")
    assert labels.groups[0] == labels.groups[1] != labels.groups[2]
    assert labels.notes == [f"Rows with the same {heading!r} are taken as one patient."]
    assert join("scan,case,label / a,case,1 / b,case,1 / c,control,0")[1].groups is None
