"""Excel workbooks."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tcnet_lightning.core.errors import ChoiceError, first_line, nearest
from tcnet_lightning.data_modules.io.headers import TOP_ROWS, RawTable, ReadOptions, filled_rows, find_header, held
from tcnet_lightning.data_modules.parsing.cells import as_text


def open_workbook(path: Path, name: str, wanted: Sequence[str], form: ReadOptions) -> RawTable:
    """The sheet that `form` names, or else the one that holds the wanted columns. Without any, the largest."""
    import fastexcel

    try:
        book = fastexcel.read_excel(path.read_bytes())
        if form.sheet is not None and form.sheet not in book.sheet_names:
            raise ChoiceError(f"{name} has no sheet {form.sheet!r}. Nearest: {nearest(form.sheet, book.sheet_names)}.")
        headers, sizes = {}, {}
        for sheet in [form.sheet] if form.sheet is not None else book.sheet_names:
            top = book.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=TOP_ROWS, dtypes="string").to_polars()
            if len(top):
                sizes[sheet] = top.height * top.width
                headers[sheet] = find_header(top.fill_null("").rows(), wanted, form)
        if not headers:
            raise ChoiceError(f"{name} is empty.")
        counts = {sheet: held(header, wanted) for sheet, (header, _) in headers.items()}
        sheet, *rivals = (
            sheet for sheet in sorted(sizes, key=lambda s: -sizes[s]) if counts[sheet] == max(counts.values())
        )
        if rivals and counts[sheet]:
            raise ChoiceError(f"{name} has these columns on sheet {sheet!r} and on {rivals[0]!r}. Set `sheet`.")
        header, first = headers[sheet]
        # With the header out of the way, numbers and dates keep their type and their precision.
        cells = book.load_sheet(sheet, header_row=None, skip_rows=first, schema_sample_rows=None).to_polars()
        texts = book.load_sheet(sheet, header_row=None, skip_rows=first, dtypes="string").to_polars()
    except fastexcel.FastExcelError as error:
        raise ChoiceError(f"{name} is cut off or damaged, or is no workbook.\n  {first_line(error)}") from error
    if len(header) != cells.width:
        raise ChoiceError(f"{name} has {cells.width} columns, but `columns` names {len(header)}.")
    # A workbook has no integers or plain dates, but an id of 7 must not come out as 7.0, nor a day as its midnight.
    whole = [c.name for c in cells if c.dtype.is_float() and ((c == c.round()) & (c.abs() < 2**53)).all()]
    days = [c.name for c in cells if c.dtype == pl.Datetime and (c == c.dt.truncate("1d")).all()]
    cells = cells.with_columns(pl.col(whole).cast(pl.Int64), pl.col(days).cast(pl.Date))
    # Among numbers, the reader drops words such as None and NA, which may be ids.
    lost = [c for c in texts if c.null_count() < cells[c.name].null_count()]
    worded = [as_text(c.name, cells[c.name].dtype).fill_null(c) for c in lost]  # numbers keep all their digits
    return RawTable.of(filled_rows(cells.with_columns(worded).cast({pl.Null: pl.String})), header)
