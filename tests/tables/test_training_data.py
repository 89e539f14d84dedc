"""Reading files and encoding their columns as features."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from logreg_jax.sweeps.folds import Fold, Split
from logreg_jax.tables import limits
from logreg_jax.tables.cross_validation import impute_by_fold
from logreg_jax.tables.readers.dispatch import load_table
from logreg_jax.tables.table import ReadOptions
from logreg_jax.tables.training_data import load_training_data

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROW_INDICES = np.arange(40)
FRAME = pandas.DataFrame(
    {
        "größe": np.where(ROW_INDICES % 7 == 3, np.nan, 1000 + 12.25 * (ROW_INDICES % 11)),
        "town": np.array(["Malmö", "São Paulo, SP", None, "Nice"])[ROW_INDICES % 4],
        "member": ROW_INDICES % 5 < 2,
        "label": np.where(ROW_INDICES % 3 == 0, "yes", "no"),
    }
)
CLEAN_CSV = FRAME.to_csv(index=False)
SEMICOLON_CSV = FRAME.to_csv(index=False, sep=";", decimal=",")


@pytest.fixture
def load(tmp_path):
    def load_content(content, target="label", **options):
        (tmp_path / "data [1]").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_training_data(tmp_path / "data [1]", target, **options)

    return load_content


def build_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_workbook(**sheets):
    with pandas.ExcelWriter(buffer := io.BytesIO()) as writer:
        for title, frame in sheets.items():
            frame.to_excel(writer, sheet_name=title, index=False, startrow=2, startcol=1)
            writer.sheets[title]["A1"] = "Members in 2020"
    return buffer.getvalue()


ARFF = """% Members, by town
@RELATION club members
@ATTRIBUTE\tgröße\tinteger
@ATTRIBUTE 'town' {Malmö, 'São Paulo, SP', Nice}
@ATTRIBUTE member {True, False}
@ATTRIBUTE label {yes, no}
@ATTRIBUTE joined date "yyyy-MM-dd"
@DATA
""" + FRAME.assign(joined=[f"2020-01-0{1 + n % 2}" for n in ROW_INDICES]).to_csv(index=False, header=False, na_rep="?")


def build_csv_with_column(values):
    return FRAME.assign(extra=values).to_csv(index=False)


def test_clean_file_is_encoded(load):
    data = load(CLEAN_CSV)
    towns = ["town=(missing)", "town=Malmö", "town=Nice", "town=São Paulo, SP"]
    assert data.recipe.feature_names == ["größe", *towns, "member=True"]
    assert_allclose(data.X[[0, 3]], [[1000, 0, 1, 0, 0, 1], [FRAME["größe"].mean(), 0, 0, 1, 0, 0]])
    assert_array_equal(data.y, FRAME["label"])


VARIANTS = {
    "semicolons and decimal commas": SEMICOLON_CSV,
    "thousands marks": SEMICOLON_CSV.replace("\n1", "\n1."),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "tabs and decimal commas": FRAME.to_csv(index=False, sep="\t", decimal=","),
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "UTF-16": CLEAN_CSV.encode("utf-16"),
    "Latin-1": CLEAN_CSV.encode("latin-1"),
    "mixed line ends": CLEAN_CSV.replace("\n", "\r\n", 9),
    "empty rows": CLEAN_CSV.replace("yes\n", "yes\n\n,,,\n  \n"),
    "title": 'Members, 2020\n"a\nnote"\n\n' + SEMICOLON_CSV,
    "padded title": "Members,,,\n,,,\n" + CLEAN_CSV,
    "title as wide as the table": "Study 1, wave 2, by post, 2020\n" + CLEAN_CSV,
    "R's row names": FRAME.to_csv(index_label=False),
    "padded cells": SEMICOLON_CSV.replace(";", " ; "),
    "NA spellings": FRAME.to_csv(index=False, na_rep="N/A").replace("N/A", "null", 3).replace("N/A", "?", 3),
    "letter case": CLEAN_CSV.replace("label", "LABEL").replace("True", "TRUE").replace("yes", "Yes.", 1),
    "row numbers": FRAME.to_csv(),
    "trailing delimiters": CLEAN_CSV.replace("\n", ",\n"),
    "a row with no label": CLEAN_CSV + "3,Rome,True,\n",
    "spaces": FRAME.to_csv(index=False, sep=" "),
    "bars": FRAME.to_csv(index=False, sep="|"),
    "space before quotes": CLEAN_CSV.replace(',"', ', "'),
    "trailing delimiter on one row": CLEAN_CSV.replace("\n", ",\n", 30),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "bzip2": bz2.compress(CLEAN_CSV.encode()),
    "xz": lzma.compress(CLEAN_CSV.encode()),
    "zip": build_zip({"data/members.csv": SEMICOLON_CSV, "__MACOSX/data/._members.csv": "metadata"}),
    "xlsx": build_workbook(notes=FRAME[["town"]], members=FRAME),
    "ARFF": ARFF,
    "Parquet with an index": FRAME.set_index(pandas.Index(ROW_INDICES**2, name="customer")).to_parquet(),
    "Parquet": FRAME.astype({"town": "category"}).to_parquet(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_equals_clean_file(variant, load):
    data, clean = load(VARIANTS[variant]), load(CLEAN_CSV)
    assert data.recipe.columns == clean.recipe.columns
    assert_array_equal(data.X, clean.X)
    assert_array_equal(data.y, clean.y)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN_CSV.replace("1012.25", "tall", 1), "'größe' holds numbers, but row 2 has 'tall'"),
        (build_csv_with_column([f"${n}" for n in ROW_INDICES % 3]), "'extra' holds numbers, but row 1 has '\\$0'"),
        ("x,label\n" + '"1,234",a\n"2,500",b\n', "decimals or thousands"),
        (CLEAN_CSV + "1,Nice\n", "line 42, which starts with '1,Nice', has fewer cells"),
        (CLEAN_CSV + "1,Nice,True,no,5\n", "line 42, .* has more cells"),
        (CLEAN_CSV.replace("member", "town"), "more than one column is named 'town'"),
        (CLEAN_CSV.replace("label", "kind"), "no column 'label'; the columns are 'größe'"),
        ("x,label\n" + "".join(f"{n},c{n // 3}\n" for n in range(3003)), "1,001 classes"),
        ("x,label\n" + "".join(f"c{n // 3},{n % 2}\n" for n in range(3003)), "1,001 categories"),
        ("x,label\n1,0.5\n2,1\n", "continuous"),
        ("1 1:1\n0 2147483648:1\n", "index exceeds the limit"),
        ("v;label\n1.200;a\n950;b\n", "decimals or thousands"),
        (CLEAN_CSV + "1,Nice,True,ye", "only the last row has label = 'ye'"),
        (CLEAN_CSV + '1,"Nice,True,no\n', "quote on line 42 is never closed"),
        (build_csv_with_column([f"{n % 19} kg" for n in ROW_INDICES]), "row 1 has '0 kg'"),
        (",,\n,,\n", "empty"),
        ("", "empty"),
        (VARIANTS["gzip"][:-20], "compressed data are damaged"),
        (VARIANTS["xlsx"][:-20], "compressed data are damaged"),
        (gzip.compress(VARIANTS["gzip"]), "nested archive"),
        (build_zip({"a.csv": CLEAN_CSV, "b.csv": CLEAN_CSV}), "2 files, expected 1: 'a.csv', 'b.csv'"),
        (build_zip({"[Content_Types].xml": "<Types/>"}), "not a valid .xlsx workbook"),
        (ARFF + "1,Rome,True,no,?\n", "not a valid ARFF file: .*Rome.* line 49"),
        (CLEAN_CSV.replace("Nice", '"Nice', 1), "quote on line 5 is never closed"),
        ("x,label\n", "no rows"),
        (np.random.default_rng(0).bytes(999), "not text"),
    ],
    ids=lambda value: value if len(value) < 50 else "file",
)
def test_invalid_file_raises_error_with_cause(content, message, load):
    with pytest.raises(ValueError, match=message):
        load(content)


def test_options_resolve_ambiguous_cells(load):
    content = 'x,label\n"1,234",a\n"2,500",b\ntall,b\n'
    assert_allclose(load(content, decimal=",", na="tall").X[:2, 0], [1.234, 2.5])
    assert_allclose(load(content, decimal=".", na="tall").X[:2, 0], [1234, 2500])
    assert load(build_csv_with_column(ROW_INDICES % 3), categorical=["extra"]).recipe.columns[-1].levels == (
        "0",
        "1",
        "2",
    )


@pytest.mark.parametrize(
    "levels",
    [
        ["none", "mild", "NA"],
        ["+", "-", "0+"],
        ["1:1", "2:1", "3:1"],
        ["10-19", "20-29", "5-9"],
        ["Decile 1", "Decile 2", "Junior 1"],
    ],
)
def test_categories_that_resemble_numbers_or_missing_markers_are_kept(levels, load):
    assert len(load(build_csv_with_column(np.array(levels)[ROW_INDICES // 15])).recipe.columns[-1].levels) == 3


def test_new_file_inherits_training_notation(load, tmp_path):
    recipe = load("x;v;label\n0,5;1.200;a\n1,5;-999,0;b\n2;800;a\n", na=-999).recipe
    (tmp_path / "new").write_text("v;x\n2.500;1\n-999;2\n")
    assert_allclose(recipe.transform(load_table(tmp_path / "new", ReadOptions())), [[1, 2500], [2, 1000]])


def test_ambiguous_files_get_the_expected_format(load, tmp_path):
    assert load("x\tat\tlabel\n1\t10:30\t0\n2\t11:30\t1\n").recipe.feature_names == ["x"]
    for content, row_count in (('v\n950,10\n""\n800,5\n', 3), ("1:1 5:2\n", 1), ("0\n", 1)):
        (tmp_path / "new").write_text(content)
        assert load_table(tmp_path / "new", ReadOptions(["v"])).row_count == row_count


def test_case_sensitive_codes_are_distinct_levels(load):
    assert load(build_csv_with_column(np.array(["AA", "Aa", "aa"])[ROW_INDICES // 15])).recipe.columns[-1].levels == (
        "AA",
        "Aa",
        "aa",
    )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"user-{n}" for n in ROW_INDICES], "left out, as holding identifiers"),
        ([f"2020-01-0{1 + n % 2}" for n in ROW_INDICES], "left out, as holding dates"),
        ([f"{1 + n % 2} March 2020" for n in ROW_INDICES], "left out, as holding dates"),
        ([f"2020-01-01T0{n % 2}:30:00Z" for n in ROW_INDICES], "left out, as holding dates"),
        ([f"2020-01-01T0{n % 2}:30:00+01:00" if n else "NA." for n in ROW_INDICES], "left out, as holding dates"),
        ([f"0{1 + n % 2}.02.20" for n in ROW_INDICES], "left out, as holding dates"),
        ([f"{'PC ' * int(n % 4 == 1)}{17000 + 3 * n}" for n in ROW_INDICES], "left out, as holding identifiers"),
        ([hex(4096 + n) for n in ROW_INDICES], "left out, as holding identifiers"),
        (np.where(ROW_INDICES % 3 == 0, "alive", "dead"), "gives the label away"),
        (ROW_INDICES + 100 * (ROW_INDICES % 3 == 0), "gives the label away"),
    ],
)
def test_identifiers_dates_and_leakage_cause_warnings(values, message, load):
    with pytest.warns(UserWarning, match=f"{message}.*'extra'"):
        data = load(build_csv_with_column(values))
    assert ("extra" in [column.name for column in data.recipe.columns]) == ("label" in message)


@pytest.mark.parametrize("convert", [np.array, scipy.sparse.csr_array])
def test_imputation_uses_weighted_training_rows_of_each_fold(convert, load):
    data, folds, weights = (
        load(CLEAN_CSV),
        [Fold(ROW_INDICES[:25], ROW_INDICES[25:]), Fold(ROW_INDICES[15:], ROW_INDICES[:15])],
        1.0 + ROW_INDICES % 4,
    )
    X, split = impute_by_fold(convert(data.X), data.missing_masks, Split(ROW_INDICES, weights, folds))
    assert_array_equal(split.weights, weights[split.source_rows])
    for fold, copied_fold in zip(folds, split.folds, strict=True):
        observed = FRAME["größe"][fold.train].dropna()
        expected = FRAME["größe"].fillna(np.average(observed, weights=weights[observed.index]))
        for rows, copied_rows in zip(fold, copied_fold, strict=True):
            assert_array_equal(split.source_rows[copied_rows], rows)
            assert_allclose(scipy.sparse.csr_array(X).toarray()[copied_rows, 0], expected[rows])


def test_matrix_formats_are_equivalent(load, tmp_path):
    X, y = np.array([[1.5, 0], [0, 2], [3, 4]]), np.array([1, -1, 1])
    sparse = scipy.sparse.csr_array(X)
    np.savez(tmp_path / "dense.npz", X=X, y=y)
    np.savez(
        tmp_path / "csr.npz", y=y, **{part: getattr(sparse, part) for part in ("data", "indices", "indptr", "shape")}
    )
    libsvm = b"+1 1:1.5\r\n-1 2000000000:2\r\n+1 1:3 2000000000:4\r\n"
    for content in (libsvm, *((tmp_path / name).read_bytes() for name in ("dense.npz", "csr.npz"))):
        data = load(content, target="y")
        assert_array_equal(scipy.sparse.csr_array(data.X).toarray(), X)
        assert_array_equal(data.y, y)


def get_last_levels(data):
    column = data.recipe.columns[-1]
    return {*column.levels, column.reference} - {None}


@pytest.mark.parametrize(("level", "encoding"), [("武汉", "utf-8"), ("été", "latin-1"), ("5 €", "cp1252")])
def test_short_text_is_decoded(level, encoding, load):
    assert get_last_levels(load(f"x,label\n{level},0\nb,1\nc,1\n".encode(encoding))) == {level, "b", "c"}


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize("levels", [("Action|Drama", "Crime|War"), ("a;b;c", "d;e;f"), ("a,b", "c,d"), ("a b", "c d")])
def test_separators_inside_cells_are_data(levels, delimiter, load):
    content = pandas.DataFrame({"genre": np.resize(levels, 40), "label": ROW_INDICES % 3}).to_csv(
        index=False, sep=delimiter
    )
    assert get_last_levels(load(content)) == set(levels)


def test_delimiter_option_overrides_detection(load):
    assert get_last_levels(load("x:label\na,b:0\nc,d:1\n", delimiter=":")) == {"a,b", "c,d"}
    with pytest.raises(ValueError, match="one ASCII character"):
        load(CLEAN_CSV, delimiter="::")


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_literal_quotes_do_not_merge_rows(delimiter, load):
    cells = ["small", '"wide', "small", 'disk 5"', '"Big" one', "small"]
    data = load(f"size{delimiter}label\n" + "".join(f"{cell}{delimiter}{n % 2}\n" for n, cell in enumerate(cells)))
    assert len(data.y) == 6 and get_last_levels(data) == set(cells)


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_quoted_cells_can_span_lines(delimiter, load):
    frame = pandas.DataFrame(
        {"label": ROW_INDICES % 3, "address": np.resize(["1 Main St\nSalem, OR", '2 "Elm" St\nTroy, NY'], 40)}
    )
    assert get_last_levels(load(frame.to_csv(index=False, sep=delimiter))) == set(frame["address"])


def test_aligned_columns_are_split_at_whitespace(load):
    data = load("    a      b label\n  1.5  -20.0     0\n-12.0    3.0     1 \n")
    assert_array_equal(data.X, [[1.5, -20], [-12, 3]])


@pytest.mark.parametrize(
    "content",
    [
        FRAME.to_csv(index=False, header=False),
        FRAME[3:].to_csv(index=False, header=False),
        FRAME[["town", "member", "label"]].to_csv(index=False, header=False),
        "".join(f"{n % 7 / 2} {n % 5} {n % 2}\n" for n in ROW_INDICES),
        "1.5,2,rare\n" + "".join(f"{n / 4},{n % 5},{'ab'[n % 2]}\n" for n in ROW_INDICES),
        "1,2,rare\n" + "".join(f"{n % 7},{n % 5},{'ab'[n % 2]}\n" for n in ROW_INDICES),
        "500,rare\n" + "".join(f"{n % 7},{'ab'[n % 2]}\n" for n in ROW_INDICES),
        "a,u,rare\n" + "".join(f"{'ab'[n % 2]},{'uvw'[n % 3]},{'pq'[n % 5 % 2]}\n" for n in ROW_INDICES),
    ],
    ids=[
        "mixed",
        "missing first cell",
        "text only",
        "spaces",
        "unique first label",
        "integers",
        "outlier",
        "text",
    ],
)
def test_file_without_header_is_rejected_or_keeps_every_row(content, load):
    first_row = content.split("\n")[0].replace(" ", ",").split(",")
    with pytest.raises(ValueError, match="header=False"):
        load(content, first_row[-1])
    assert len(load(content, len(first_row), header=False).y) == content.count("\n")


def test_first_row_with_an_invalid_number_is_not_a_header(load):
    with pytest.raises(ValueError, match="header=False"):
        load("tall,2.5,0\n" + "".join(f"{n % 7},{n / 4},{n % 2}\n" for n in ROW_INDICES), "0")


def test_separator_inside_cells_is_data_without_a_header(load):
    data = load("".join(f"{n / 4},{n % 2},a;{'bc'[n % 3 % 2]}\n" for n in ROW_INDICES), 2, header=False)
    assert get_last_levels(data) == {"a;b", "a;c"} and data.y.tolist() == (ROW_INDICES % 2).tolist()


def test_literal_quotes_in_two_cells_of_a_row_do_not_merge_them(load):
    assert get_last_levels(load('x\tz\tlabel\n"p\tq"\t0\nr\ts\t1\n')) == {'q"', "s"}


def test_numeric_column_names_are_a_header(load):
    frame = pandas.DataFrame({0: ROW_INDICES % 7, 1: ROW_INDICES % 5, 2: ROW_INDICES % 2})
    assert len(load(frame.to_csv(index=False), "2").y) == 40
    assert len(load(frame.set_axis([2019, 2020, "label"], axis=1).to_csv(index=False)).y) == 40
    assert len(load(frame.set_axis([2019, 2020, 2021], axis=1).to_csv(index=False), "2021", header=True).y) == 40


@pytest.mark.parametrize("space", [" ", "\xa0", "\u202f"])
def test_spaces_separate_thousands(space, load):
    assert_array_equal(
        load(f"x;label\n3{space}085,27;a\n12,5;b\n1{space}000{space}000;a\n").X[:, 0], [3085.27, 12.5, 1e6]
    )


def test_quoted_numbers_are_labels(load):
    assert load("x,label\n1,'-1'\n2,'1'\n").y.tolist() == ["'-1'", "'1'"]


def test_declared_categories_keep_leading_zeros(load):
    assert get_last_levels(load("x,label\n007,a\n07,b\n7,a\n", categorical="x")) == {"007", "07", "7"}


def test_row_of_missing_markers_is_not_an_empty_row(tmp_path):
    (tmp_path / "new").write_text("a,b\n1,2\nNA,NA\n,\n3,4\n")
    assert load_table(tmp_path / "new", ReadOptions()).columns[0].to_pylist() == [1, None, 3]


def test_numeric_nominal_arff_attribute_is_categorical(load):
    data = load("@relation r\n@attribute x {1,2,7}\n@attribute label {0,1}\n@data\n{0 2}\n{0 7, 1 1}\n{1 1}\n")
    assert get_last_levels(data) == {"1", "2", "7"} and data.y.tolist() == [0, 1, 1]


@pytest.mark.parametrize("variant", ["gzip", "bzip2", "xz", "zip", "xlsx"])
def test_decompressed_size_is_limited(variant, load, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 500)
    with pytest.raises(ValueError, match="decompressed size exceeds the limit of 500 bytes"):
        load(VARIANTS[variant])


@pytest.mark.parametrize("variant", ["tabs", "gzip", "xlsx", "ARFF"])
def test_column_count_is_limited(variant, load, monkeypatch):
    monkeypatch.setattr(limits, "MAX_COLUMNS", 3)
    with pytest.raises(ValueError, match="columns; the limit is 3"):
        load(VARIANTS[variant])


def test_sparse_workbook_is_not_allocated_as_a_full_grid(load):
    workbook = openpyxl.Workbook()
    for row in (["x", "label"], [1, 0], [2, 1]):
        workbook.active.append(row)
    workbook.active["XFD1048576"].number_format = "0.00"
    workbook.save(buffer := io.BytesIO())
    assert_array_equal(load(buffer.getvalue()).X, [[1], [2]])
