"""Makes invalid UTF-8 readable, so that one bad row cannot spoil the file that holds it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytok._kernels import codes
from raytok.jobs.inputs.first_stage import ERROR
from raytok.tokenizing.batch import PROBLEMS


def repair_text(table: pa.Table) -> pa.Table:
    """Put U+FFFD for invalid bytes in any text column, and name the cause in the error column."""
    for place, column in enumerate(table.columns):
        if column.type not in (pa.string(), pa.large_string()):
            continue
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            raw = column.cast(pa.large_binary()).to_pylist()
            texts = [value if value is None else value.decode(errors="replace") for value in raw]
            changed = np.array(
                [t is not None and t.encode() != r for t, r in zip(texts, raw, strict=True)]
            )
            name = table.column_names[place]
            table = table.set_column(place, name, pa.array(texts, column.type))
            reason = PROBLEMS[codes.NOT_UTF8].replace("the text", f"the column {name!r}")
            errors = pc.coalesce(table[ERROR], pc.if_else(changed, reason, None))
            table = table.set_column(table.column_names.index(ERROR), ERROR, errors)
    return table
