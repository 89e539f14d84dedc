"""Loads a ``Table`` from a file, whose format is detected from its content, or from an in-memory table."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
lazy import bs4
lazy import pandas
lazy from pyarrow import parquet

from logreg_jax import design
from logreg_jax.aliases import TableSource
from logreg_jax.host.dataset import as_features
from logreg_jax.tables import limits
from logreg_jax.tables.readers.arff_reader import read_arff
from logreg_jax.tables.readers.csv_reader import read_csv
from logreg_jax.tables.readers.excel_reader import read_excel
from logreg_jax.tables.readers.matrix_readers import get_matrix_names, is_libsvm, read_libsvm, read_npz
from logreg_jax.tables.table import ReadOptions, Table, build_table, format_names

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
# zipfile raises RuntimeError for an encrypted member or an unsupported compression method.
_FORMAT_ERRORS = (ValueError, OSError, RuntimeError, pa.ArrowException)
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, gzip.BadGzipFile)
_ARFF_START = re.compile(r"(?i)(?:\s*+%.*+)*+\s*+@relation\b")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19]")
_MAX_CONTROL_FRACTION = 0.05  # text has almost no control characters, and random bytes have about 8%


def _restore_pandas_type(column: pa.ChunkedArray, metadata: dict[str, Any]) -> Any:
    if metadata.get("numpy_type", "").startswith("period"):
        return pandas.api.types.pandas_dtype(metadata["numpy_type"]).__from_arrow__(column)
    return column.dictionary_encode() if metadata.get("pandas_type") == "categorical" else column


def _convert_arrow(table: pa.Table) -> Table:
    """Applies the pandas metadata, which alone identifies the index, periods and numeric categories in Parquet."""
    metadata = table.schema.pandas_metadata or {}
    by_name = {column["field_name"]: column for column in metadata.get("columns", ())}
    columns = [
        _restore_pandas_type(table[index], by_name.get(field.name, {})) for index, field in enumerate(table.schema)
    ]
    index_names = [name.strip() for name in metadata.get("index_columns", ()) if isinstance(name, str)]
    return build_table(table.column_names, columns)._replace(index_names=index_names)


def _convert_pandas(frame: pandas.DataFrame) -> Table:
    limits.check_memory(8 * frame.size)  # sparse columns become dense
    levels = {
        str(name).strip(): frame.index.get_level_values(level)
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    }
    table = build_table([*frame.columns, *levels], [*(column for _, column in frame.items()), *levels.values()])
    return table._replace(index_names=list(levels))


def _convert_object(source: Any) -> Table:
    if design.is_sparse(source):
        return Table([], [], matrix=source)
    if isinstance(source, pandas.DataFrame):
        return _convert_pandas(source)
    if hasattr(source, "keys"):
        return build_table(source.keys(), (column for _, column in source.items()))
    if hasattr(source, "__arrow_c_stream__"):
        return _convert_arrow(pa.table(source))
    if not hasattr(source, "__len__"):
        raise ValueError(f"table must be a data frame, an Arrow table or a path, got {type(source).__name__}")
    matrix = as_features("table", source)
    return build_table(get_matrix_names(matrix.shape[1]), matrix.T)


def _read_parquet(content: bytes) -> Table:
    file = parquet.ParquetFile(pa.BufferReader(content))
    limits.check_memory(8 * file.metadata.num_rows * file.metadata.num_columns)
    limits.check_memory(sum(file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups)))
    return _convert_arrow(file.read())


def _read_text(content: bytes, options: ReadOptions) -> Table:
    if not content.strip(b" \t\r\n\0\xef\xbb\xbf\xff\xfe"):  # whitespace and byte-order marks
        raise ValueError("the file is empty")
    text = bs4.UnicodeDammit(content, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""
    if len(_CONTROL_CHARACTER.findall(start := text[: 2**14])) > _MAX_CONTROL_FRACTION * len(start):
        raise ValueError(
            "it is not text in UTF-8, Latin-1 or UTF-16 with a byte-order mark, nor a Parquet, .xlsx or .npz file"
        )
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    if _ARFF_START.match(text):
        return read_arff(text)
    if options.delimiter is None and is_libsvm(text, allow_bare_labels=options.header is not False):
        return read_libsvm(text)
    return read_csv((text if text.endswith("\n") else text + "\n").encode(), options)


def _read_zip(content: bytes, options: ReadOptions, is_nested: bool) -> Table:
    """A workbook, a ``.npz`` file, or an archive of one file. zipfile never reads past a member's declared size."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        names, byte_count = archive.namelist(), sum(member.file_size for member in archive.infolist())
        if any(name.endswith(".npy") for name in names):
            limits.check_memory(byte_count)
            return read_npz(content)
        limits.check_decompressed_size(byte_count)
        if "[Content_Types].xml" in names:
            return read_excel(content, options)
        if is_nested:
            raise ValueError("it holds a nested archive. Extract that first")
        # macOS adds hidden metadata files.
        files = [name for name in names if not name.endswith("/") and not PurePosixPath(name).name.startswith(".")]
        if len(files) != 1:
            raise ValueError(f"the zip archive has {len(files)} files, expected 1: {format_names(files)}")
        return _read_content(archive.read(files[0]), options, is_nested=True)


def _read_content(content: bytes, options: ReadOptions, is_nested: bool = False) -> Table:
    for signature, open_compressed in _DECOMPRESSORS.items():
        if re.match(signature, content):
            if is_nested:
                raise ValueError("it holds a nested archive. Extract that first")
            with open_compressed(io.BytesIO(content)) as file, io.BytesIO() as buffer:
                while buffer.write(file.read(2**20)):
                    limits.check_decompressed_size(buffer.tell())
                return _read_content(buffer.getvalue(), options, is_nested=True)
    if content.startswith(_ZIP_SIGNATURES):
        return _read_zip(content, options, is_nested)
    if content.startswith(b"PAR1") and b"\0" in content:
        return _read_parquet(content)
    return _read_text(content, options)


def _read_file(path: Path, options: ReadOptions) -> Table:
    with path.open("rb") as file:
        try:
            limits.check_memory(path.stat().st_size)
            return _read_content(file.read(), options)
        except (*_ARCHIVE_ERRORS, EOFError) as error:
            raise ValueError(f"{path}: the compressed data are damaged: {error}") from None
        except _FORMAT_ERRORS as error:
            raise ValueError(f"{path}: {error}") from None


def load_table(source: TableSource, options: ReadOptions) -> Table:
    """Load a path, a pandas or polars data frame, an Arrow table, a dict of columns or a matrix."""
    if options.decimal not in (None, ".", ","):
        raise ValueError(f"`decimal` must be '.' or ',', got {options.decimal!r}")
    table = _read_file(Path(source), options) if isinstance(source, str | os.PathLike) else _convert_object(source)
    if table.row_count == 0:
        raise ValueError(f"{source if isinstance(source, str | os.PathLike) else 'table'} has no rows")
    decimal = options.decimal or table.parse_options.decimal
    return table._replace(parse_options=table.parse_options._replace(decimal=decimal, missing=options.missing))
