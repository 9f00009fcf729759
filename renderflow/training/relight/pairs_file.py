"""Parse `pairs.csv`, the list of a user's training pairs, as spreadsheets save it and as people type it."""

import csv
from collections.abc import Iterator
from io import StringIO
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import charset_normalizer

from ...errors import RenderFlowError

PAIRS_FILE = "pairs.csv"
# Column names are case-insensitive. Without a group, pairs are grouped by their prompt.
SOURCE_COLUMN, TARGET_COLUMN, PROMPT_COLUMN, GROUP_COLUMN = "source", "target", "prompt", "group"
REQUIRED_COLUMNS = (SOURCE_COLUMN, TARGET_COLUMN, PROMPT_COLUMN)
DELIMITERS = ",;\t|"
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


class PairRow(NamedTuple):
    """One pair of images, and the prompt that describes their difference."""

    source_path: Path
    target_path: Path
    prompt: str
    group_name: str


def read_pair_rows(path: Path) -> Iterator[PairRow]:
    """Parse the file at `path`, skipping blank rows and any above the header. Image paths are relative to it."""
    decoded = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=1).best()
    if decoded is None:
        raise RenderFlowError(f"{path} is not text: save it as CSV in UTF-8")
    text = str(decoded)
    try:
        delimiter, header_index = _find_header(path, text)
        records, untrimmed_records = _split_records(text, delimiter), _split_records(text, delimiter, trim=False)
    except csv.Error as error:
        raise RenderFlowError(f"{path} is not a valid CSV file ({error})") from error
    if records[-1]:
        raise RenderFlowError(f"{path}, row {len(records)}: a quotation mark is not closed")
    columns = _normalize_names(records[header_index])
    for column in (*REQUIRED_COLUMNS, GROUP_COLUMN):
        if columns.count(column) > 1:
            raise RenderFlowError(f"{path} has more than one column named {column}")

    for index, record in enumerate(records[header_index + 1 :], header_index + 1):
        if not any(record) or _normalize_names(record) == columns:
            continue
        location = f"{path}, row {index + 1}"
        cells = dict(zip(columns, record, strict=False))
        last_index = max(column_index for column_index, column in enumerate(columns) if column)
        if extra_cells := list(filter(None, record[last_index + 1 :])):
            # Under a blank header cell, the text could also be a note. In another column, the split is ambiguous.
            if columns[-1] != PROMPT_COLUMN or '"' in "".join(untrimmed_records[index][:last_index]):
                raise RenderFlowError(
                    f"{location}: {extra_cells[0]!r} is in no named column; "
                    f"name its column, or put quotation marks around text that contains {delimiter!r}"
                )
            cells[PROMPT_COLUMN] = delimiter.join(untrimmed_records[index][last_index:]).strip(f" {delimiter}")
        yield _build_row(cells, path.parent, location)


def _find_header(path: Path, text: str) -> tuple[str, int]:
    """Return the delimiter with which a row of `text` names all REQUIRED_COLUMNS, and the index of that row."""
    for delimiter in DELIMITERS:
        for index, record in enumerate(_split_records(text, delimiter)):
            if set(REQUIRED_COLUMNS) <= set(_normalize_names(record)):
                return delimiter, index
    raise RenderFlowError(f"{path} has no header row with the columns {', '.join(REQUIRED_COLUMNS)}")


def _split_records(text: str, delimiter: str, *, trim: bool = True) -> list[list[str]]:
    """Split `text` into records. The last one is empty, unless an unclosed quotation mark has consumed it."""
    records = csv.reader(StringIO(text + "\n\n", newline=""), delimiter=delimiter, skipinitialspace=trim)
    return [[cell.strip() if trim else cell for cell in record] for record in records]


def _normalize_names(record: list[str]) -> list[str]:
    return [cell.casefold() for cell in record]


def _build_row(cells: dict[str, str], directory: Path, location: str) -> PairRow:
    """Validate the `cells` of one row. `location` starts the error message."""
    for column in REQUIRED_COLUMNS:
        if not cells.get(column):
            raise RenderFlowError(f"{location}: no {column}; the required columns are {', '.join(REQUIRED_COLUMNS)}")
    source_path, target_path = (
        directory / PureWindowsPath(cells[column]).as_posix() for column in (SOURCE_COLUMN, TARGET_COLUMN)
    )
    prompt, group_name = (" ".join(cells.get(column, "").split()) for column in (PROMPT_COLUMN, GROUP_COLUMN))
    return PairRow(source_path, target_path, prompt, (group_name or prompt).casefold())
