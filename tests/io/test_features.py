import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bagwise import BagwiseError, read_bags
from bagwise.io.features import is_feature_data, write_bags

CLEAN = "bag,label,feature_0,feature_1\n007,1,0.5,2\n007,1,-1,3\nNA,0,4,0.25\n"
ARFF = """% two bags
@RELATION toy
@attribute name string
@attribute bag relational
  @attribute 'first one' numeric
  @attribute f2 real
@end bag
@attribute class {0,1}
@DATA
'007',"0.5,2\\n-1,3",1

NA, '4, 0.25', 0
"""
ARRAYS = {"007": [[0.5, 2], [-1, 3]], "NA": [[4, 0.25]]}


def assert_clean(path, labels=("1", "0")):
    assert is_feature_data(path)
    bags = read_bags(path)
    assert dict(zip(bags.ids, (bag.tolist() for bag in bags), strict=True)) == ARRAYS
    assert bags[0].dtype == np.float32
    assert bags.labels == (labels and list(labels))
    return bags


def written(folder, text, name="bags.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        "Exported features\n\n" + CLEAN.upper().replace(",", "\t") + "\n\n",
        "feature_1,Bag ID,feature_0,Class\n2,007,0.5,1\n0.25,NA,4,0\n3,007,-1,\n",
        ",bag,slice,label,area,mean,remark\n0,007,0,1,0.5,2,a\n1,007,1,1.0,-1,3,b\n2,NA,0,0,4,.25,\n",
    ],
    ids=["clean", "windows", "decimal comma", "title", "shuffled", "own names"],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert_clean(written(tmp_path, text))


def test_parquet_xlsx_and_arff(tmp_path):
    table = pd.read_csv(written(tmp_path, CLEAN), dtype={"bag": str}, keep_default_na=False)
    table.set_axis([5, 3, 9]).to_parquet(tmp_path / "bags.parquet")
    table.to_excel(tmp_path / "bags.xlsx", index=False)
    written(tmp_path, ARFF, "bags.arff")
    for suffix in ("parquet", "xlsx", "arff"):
        assert_clean(tmp_path / f"bags.{suffix}")


def test_musk1_is_the_same_as_arff_and_as_csv(real_data):
    arff, table = (read_bags(real_data / f"benchmarks/musk1.{kind}") for kind in ("arff", "csv"))
    assert (len(arff), arff.labels) == (92, table.labels)
    np.testing.assert_array_equal(arff.bags.instances, table.bags.instances)


def test_torchmils_layout(tmp_path):
    for folder in ("features/features_resnet50", "labels", "coords"):
        (tmp_path / folder).mkdir(parents=True)
    for (name, bag), label in zip(ARRAYS.items(), (1.0, 0.0), strict=True):
        np.save(tmp_path / f"features/features_resnet50/{name}.npy", bag)
        np.save(tmp_path / f"labels/{name}.npy", [label])
    for folder in ("", "features", "features/features_resnet50"):
        assert_clean(tmp_path / folder)
    (tmp_path / "features/features_uni").mkdir()
    np.save(tmp_path / "features/features_uni/007.npy", [[1]])
    with pytest.raises(BagwiseError, match="several sets of features"):
        read_bags(tmp_path)


def test_a_flat_folder_of_h5_files(tmp_path):
    for (name, bag), label in zip(ARRAYS.items(), (1, 0), strict=True):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["features"], file["labels"] = bag, label
    assert_clean(tmp_path)


def test_a_stray_array_among_scans_is_no_data_set(tmp_path):
    (tmp_path / "study").mkdir()
    np.save(tmp_path / "mean.npy", [[1.0]])
    assert not is_feature_data(tmp_path)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones(3), "shape"),
        (np.ones((0, 2)), "at least one instance"),
        (np.ones((1, 3)), "b.npy has 3 features, but a.npy has 2"),
        (np.array([[1e300, 0]]), "NaN or infinite"),
        (np.array([[{}, {}]]), "Cannot read .*b.npy"),
    ],
)
def test_a_bad_array_is_named(tmp_path, array, message):
    np.save(tmp_path / "a.npy", np.ones((1, 2)))
    np.save(tmp_path / "b.npy", array)
    with pytest.raises(BagwiseError, match=message):
        read_bags(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", CLEAN.replace("-1", "oops"), "row 3: feature_0 is 'oops'"),
        ("a.csv", CLEAN.replace("-1", ""), "row 3: feature_0 is blank"),
        ("a.csv", CLEAN.replace("-1", "nan"), "row 3: feature_0 is"),
        ("a.csv", CLEAN.replace("1,-1", "0,-1"), "row 3: bag '007' has label '0' here and '1'"),
        ("a.csv", CLEAN.replace("NA", ""), "row 4: bag is blank"),
        ("a.csv", CLEAN.replace("bag", "molecule"), "--id-column"),
        ("a.csv", CLEAN.replace("feature_1", "feature_0"), "two columns named 'feature_0'"),
        ("a.csv", "scan,label\na,1\nb,0\n", "goes after --labels"),
        ("a.csv", CLEAN + "Total,2,3.5,5.25\n", "row 5: 'Total' looks like a summary"),
        ("a.csv", CLEAN.replace("007", "4.1E+15"), "row 2: Excel has shortened"),
        ("a.csv", "bag,split,f\na,train,1\na,test,2\n", "row 3: bag 'a' has split 'test'"),
        ("a.csv", "", "holds no table"),
        ("a.parquet", CLEAN, "Cannot read .* Parquet"),
        ("a.arff", ARFF.replace("-1", "?"), "line 10"),
        ("a.arff", ARFF.replace("NA,", "007,"), "line 12: a second bag"),
        ("a.arff", ARFF.replace("relational", "numeric"), "not a multi-instance ARFF"),
    ],
)
def test_a_bad_table_is_named(tmp_path, name, text, message):
    with pytest.raises(BagwiseError, match=message):
        read_bags(written(tmp_path, text, name))


def test_columns_of_whole_bags_are_kept_apart_from_features(tmp_path):
    text = "case,Patient,fold,ich,instance_label,area\na,p,0,1,1,5\na,p,0,1,0,6\nb,q,1,0,0,7\n"
    bags = read_bags(written(tmp_path, text), id_column="case", set_aside=["ICH"])
    assert (bags.feature_names, bags.labels, bags.groups) == (["area"], None, ["p", "q"])
    assert (bags.columns["fold"], bags.columns["ich"]) == (["0", "1"], ["1", "0"])
    assert bags.notes == ["These columns are not used as features: fold, instance_label."]


def test_only_a_feature_that_copies_the_label_is_reported(tmp_path):
    labels = np.arange(20) // 2 % 2
    table = pd.DataFrame({"bag": np.arange(20) // 2, "label": labels, "outcome": labels})
    table = table.assign(
        feature_0=3 - 2 * labels, feature_1=labels * np.tile([1, 0], 10), feature_2=7
    )
    table.to_csv(tmp_path / "bags.csv", index=False)
    unused, used = read_bags(tmp_path / "bags.csv").notes
    assert "'outcome' only copies the label" in unused
    assert "'feature_0' only copies the label" in used


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out"])
@given(values=st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=1))
def test_what_is_written_is_read_back_exactly(tmp_path_factory, name, values):
    path, ids = tmp_path_factory.mktemp("bags") / name, ["=1+1", "é, b"]
    bags = [np.array([values], np.float32), np.array([values, values], np.float32)]
    write_bags(path, ids, bags, columns={"label": ["bleed", ""], "patient": ["p", "q"]})
    read = read_bags(path)
    assert (read.ids, read.labels, read.groups) == (ids, ["bleed", ""], ["p", "q"])
    assert [bag.tolist() for bag in read] == [bag.tolist() for bag in bags]
    assert name != "out.csv" or "'=1+1" in path.read_text(encoding="utf-8")


def test_a_folder_is_never_overwritten_or_left(tmp_path):
    written(tmp_path, CLEAN)
    with pytest.raises(BagwiseError, match="exists already"):
        write_bags(tmp_path, ["a"], [np.ones((1, 1))])
    with pytest.raises(BagwiseError, match="cannot name files"):
        write_bags(tmp_path / "new", ["../a"], [np.ones((1, 1))])
    assert [path.name for path in tmp_path.iterdir()] == ["bags.csv"]


def test_a_radiomics_tables_diagnostics_are_no_features(tmp_path):
    header = "id,case_id,diagnostics_Mask-original_VoxelNum,version,original_glcm_Contrast"
    bags = read_bags(written(tmp_path, f"{header}\na,7,900,3.0.1,0.5\nb,7,901,3.0.1,0.25\n"))
    assert (bags.feature_names, bags.groups) == (["original_glcm_Contrast"], ["7", "7"])
    assert bags.bags.instances.tolist() == [[0.5], [0.25]]


def test_bag_names_that_differ_only_in_letter_case_are_pointed_out(tmp_path):
    bags = read_bags(written(tmp_path, "bag,label,f\nalpha,1,1\nALPHA,1,2\nbeta,0,3\n"))
    assert bags.ids == ["alpha", "ALPHA", "beta"]
    assert "'alpha' and 'ALPHA'" in bags.notes[0]


@pytest.mark.parametrize("mark", [".", "\xa0"])
def test_thousands_in_a_table_of_decimal_commas(tmp_path, mark):
    bags = read_bags(written(tmp_path, f"bag;area;mean\na;1{mark}250;0,5\nb;2{mark}980;1,25\n"))
    assert bags.bags.instances.tolist() == [[1250, 0.5], [2980, 1.25]]
