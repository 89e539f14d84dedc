"""Size limits, shared by all formats."""

import psutil

MAX_CLASSES = MAX_CATEGORIES = 1000  # a column with more distinct values is almost certainly identifiers
MAX_COLUMNS = 100_000  # each column of a table has a fixed cost to parse and encode
MAX_SPARSE_INDEX = 2**31 - 1  # the LIBSVM reader's indices are 32-bit
MAX_DECOMPRESSED_BYTES = 2**30  # stops a decompression bomb
_COPY_COUNT = 4  # the file, the decoded text, the columns and the feature matrix are in memory together


def check_memory(byte_count: int) -> None:
    if byte_count > (limit := psutil.virtual_memory().total // _COPY_COUNT):
        raise ValueError(f"the data take {byte_count:,} bytes; the limit is {limit:,}, a quarter of the memory")


def check_decompressed_size(byte_count: int) -> None:
    if byte_count > MAX_DECOMPRESSED_BYTES:
        raise ValueError(
            f"its decompressed size exceeds the limit of {MAX_DECOMPRESSED_BYTES:,} bytes. "
            "Pass an uncompressed CSV file, or Parquet"
        )
    check_memory(byte_count)


def check_shape(row_count: int, column_count: int) -> None:
    """Called before allocation, since sparse and compressed formats can describe far more cells than they store."""
    if column_count > MAX_COLUMNS:
        raise ValueError(f"there are {column_count:,} columns; the limit is {MAX_COLUMNS:,}. Use a .npz file")
    check_memory(8 * row_count * column_count)
