"""Reads Weka's ARFF format, with liac-arff."""

import io
import re

import pyarrow as pa
lazy import arff

from logreg_jax.tables.limits import check_shape
from logreg_jax.tables.table import Table, build_table

_ATTRIBUTE_PREFIX = r"""(?im)^([ \t]*@attribute)[ \t]+('[^'\n]*'|"[^"\n]*"|[^\s{]+)[ \t]*"""


def read_arff(text: str) -> Table:
    """Nominal attributes are categorical, even if their values are numbers."""
    # liac-arff rejects dates and tabs after a keyword, and truncates integers. Weka accepts all of them.
    text = re.sub(_ATTRIBUTE_PREFIX + r"(?<=\s)date\b.*", r"\1 \2 string", text)
    text = re.sub(_ATTRIBUTE_PREFIX + r"(?<=\s)(?:integer|real|numeric)\b.*", r"\1 \2 numeric", text)
    text = re.sub(_ATTRIBUTE_PREFIX, r"\1 \2 ", text)
    text = re.sub(r"(?im)^[ \t]*@relation\b.*", "@relation table", text, count=1)
    stream = io.StringIO(text)
    try:
        dataset = arff.load(stream, return_type=arff.DENSE_GEN)
        names, types = zip(*dataset["attributes"], strict=True)
        check_shape(text.count("\n") - len(names), len(names))
        columns = list(zip(*dataset["data"], strict=True)) or [()] * len(names)
    except arff.ArffException as error:
        line_number = text.count("\n", 0, stream.tell() - 1) + 1  # the library reports none for a data row
        raise ValueError(f"it is not a valid ARFF file: {error.message.replace('%d', str(line_number))}") from None
    return build_table(
        names,
        (
            pa.array(cells, pa.string()).dictionary_encode() if isinstance(declared_type, list) else cells
            for cells, declared_type in zip(columns, types, strict=True)
        ),
    )
