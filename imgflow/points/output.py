"""Samples as a table."""

import csv
import io
from pathlib import Path

import numpy as np

from imgflow.points.columns import Columns
from imgflow.runtime.files import new_file
from imgflow.sources.headers import as_text

SUFFIXES = (".csv", ".tsv", ".parquet", ".npy")


def write_table(path: Path, columns: Columns, rows: np.ndarray) -> None:
    """Whole numbers are written as integers. An array has one type, so it holds integers only if all columns do."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    suffix = path.suffix.lower()
    typed = [column.astype(np.int64) if whole else column for column, whole in zip(rows.T, columns.bounds, strict=True)]
    with new_file(path) as partial, partial.open("wb") as file:
        if suffix == ".npy":
            np.save(file, np.stack(typed, 1))
        elif suffix == ".parquet":
            pyarrow.parquet.write_table(pa.table(typed, list(columns.names)), file)
        else:
            # Arrow would put quotation marks around every name.
            separator, header = "," if suffix == ".csv" else "\t", io.StringIO()
            csv.writer(header, delimiter=separator, lineterminator="\n").writerow(map(as_text, columns.names))
            file.write(header.getvalue().encode())
            options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator)
            pyarrow.csv.write_csv(pa.table(typed, list(columns.names)), file, options)
