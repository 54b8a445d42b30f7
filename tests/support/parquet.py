import io

import pyarrow as pa
from pyarrow.parquet import write_table


def parquet_file(options=None, /, **columns):
    write_table(pa.table(columns), file := io.BytesIO(), **options or {})
    return file.getvalue()
