"""Parsing of delimited text into columns, with detection of the delimiter, header and schema."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import batched, chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asdtool.errors import InputError, ParseError
from asdtool.timebase import parse_timestamp
from asdtool.utils.text import LABEL_FILE, normalize_unicode, read_lines

_DETECTION_LINE_COUNT = 50  # the initial lines that determine the delimiter
_MAX_PREAMBLE_LINES = 1000
_MAX_HEADER_CHARACTERS = 5000
_BATCH_ROWS = 512  # rows are converted in batches, so that memory holds arrays and not strings

BOOLEAN_VALUES = {
    **dict.fromkeys(("0", "0.0", "false", "no"), False),
    **dict.fromkeys(("1", "1.0", "true", "yes"), True),
}

type _Row = tuple[int, list[str]]  # the line number and the fields


@dataclass(frozen=True, eq=False)
class TableSchema:
    """The columns of one type of table. Only numeric and text columns are read.

    Attributes:
        columns: All column names, in the order that a file without a header has.
        numeric_columns: The columns to read as floats.
        text_columns: The columns to read as strings.
        optional_columns: The columns that a header may omit and a row may leave empty.
        aliases: The column name for each alternative heading.
        matches_row: Tests the first data row, to identify a file without a known header.
        delimiters: The candidate delimiters. The one that splits the header is used, otherwise the
            most frequent one, otherwise spaces.
        allows_timestamps: Whether a number may be written as `1:02.5`.
    """

    columns: tuple[str, ...]
    numeric_columns: tuple[str, ...]
    text_columns: tuple[str, ...] = ()
    optional_columns: tuple[str, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    matches_row: Callable[[list[str]], bool] = bool
    delimiters: str = "\t;|,"
    allows_timestamps: bool = False

    def find_column_indices(self, header: Sequence[str]) -> dict[str, int]:
        """Return the index of each numeric or text column that `header` names."""
        names = [self.aliases.get(name, name) for name in map(normalize_keyword, header)]
        parsed_columns = self.numeric_columns + self.text_columns
        return {name: names.index(name) for name in parsed_columns if name in names}

    def find_missing_columns(self, header: Sequence[str]) -> list[str]:
        """Return the required columns that `header` does not name."""
        satisfied = {*self.find_column_indices(header), *self.optional_columns}
        return [name for name in self.numeric_columns + self.text_columns if name not in satisfied]


class CategoricalColumn(NamedTuple):
    """A dictionary-encoded text column, in which row `n` has the value `categories[codes[n]]`."""

    categories: list[str]
    codes: np.ndarray


@dataclass(frozen=True)
class Table:
    """The parsed columns of a file.

    Attributes:
        path: The file, for error messages.
        schema: The schema that matched it.
        line_numbers: (rows,) the line of each row, counted from 1.
        numeric_columns: (rows,) floats by column name. An empty optional field is NaN.
        text_columns: The text columns by name.
    """

    path: Path
    schema: TableSchema
    line_numbers: np.ndarray
    numeric_columns: dict[str, np.ndarray]
    text_columns: dict[str, CategoricalColumn]

    @property
    def row_count(self) -> int:
        """The number of data rows."""
        return len(self.line_numbers)

    def stack_columns(self, names: Sequence[str]) -> np.ndarray:
        """Return the numeric columns `names` as a new (rows, len(names)) array."""
        return np.stack([self.numeric_columns[name] for name in names], axis=-1)

    def get_categorical(self, name: str) -> CategoricalColumn:
        """Return the text column `name`, or a column of empty strings if the file omits it."""
        return self.text_columns.get(name, CategoricalColumn([""], np.zeros(self.row_count, int)))

    def get_strings(self, name: str) -> list[str]:
        """Return one string for each row of `get_categorical(name)`."""
        categories, codes = self.get_categorical(name)
        return [categories[code] for code in codes]

    def get_frame_indices(self) -> np.ndarray:
        """Return the (rows,) column `frame`, or raise `ParseError` at a negative or a fraction.

        A fraction is most likely a thousands separator, as in `1.050`.
        """
        frames = self.numeric_columns["frame"]
        self.reject_rows(
            (frames < 0) | (frames % 1 > 0), "frame must be plain digits, such as 1250"
        )
        return frames

    def parse_booleans(self, name: str, values_by_keyword: Mapping[str, bool]) -> np.ndarray:
        """Convert the text column `name` to (rows,) booleans.

        Raises:
            ParseError: The `normalize_keyword` form of a field is not in `values_by_keyword`.
        """
        categories, codes = self.text_columns[name]
        keywords = [normalize_keyword(category) for category in categories]
        for code, keyword in enumerate(keywords):
            if keyword not in values_by_keyword:
                choices = ", ".join(filter(None, values_by_keyword)).upper()
                cause = f"{name} is {categories[code]!r}, not one of {choices}"
                self.reject_rows(codes == code, cause)
        return np.array([values_by_keyword[keyword] for keyword in keywords], bool)[codes]

    def reject_rows(self, is_invalid: np.ndarray, cause: str) -> None:
        """Raise `ParseError` with `cause` at the first row, if any, in the mask `is_invalid`."""
        if is_invalid.any():
            raise ParseError(self.path, self.line_numbers[is_invalid.argmax()], cause)


def normalize_keyword(text: str) -> str:
    """Convert a heading or an enumerated value to snake case.

    >>> {normalize_keyword(text) for text in ("Entity ID", "entity-id", "#entity_id")}
    {'entity_id'}
    """
    return re.sub(r"[\s-]+", "_", text.strip("#\ufeff \t\xa0").lower())


def read_table(path: Path, schemas: Sequence[TableSchema], description: str) -> Table:
    """Stream the file at `path` through `parse_table`, which describes the other arguments."""
    return parse_table(read_lines(path, LABEL_FILE), path, schemas, description)


def parse_table(
    lines: Iterable[str], path: Path, schemas: Sequence[TableSchema], description: str
) -> Table:
    """Parse a table, skipping titles, comments, blank lines and repeated headers.

    Args:
        lines: The lines of the file.
        path: The file, for error messages.
        schemas: The candidates, in order of priority. The first one's `delimiters` and
            `allows_timestamps` are used for detection.
        description: What the file should contain, for error messages.

    Raises:
        InputError: No schema matches, or a row is invalid.
    """
    remaining_lines = iter(lines)
    first_lines = list(islice(remaining_lines, _DETECTION_LINE_COUNT))
    delimiter = _detect_delimiter(first_lines, schemas)
    rows = _iter_rows(path, chain(first_lines, remaining_lines), delimiter)

    # Data starts at the first row with a number. The last of the widest earlier rows is the header.
    header: list[str] = []
    first_row: _Row | None = None
    for line_number, fields in rows:
        if not _is_comment(fields) and _contains_number(fields, schemas[0].allows_timestamps):
            first_row = line_number, fields
            break
        if line_number > _MAX_PREAMBLE_LINES:
            raise InputError(f"{path}: not {description}.")
        if len(fields) >= len(header):
            header = fields
    schema, column_indices = _match_schema(path, schemas, description, header, first_row)

    column_count = max(len(header), len(first_row[1]) if first_row else 0)
    rows = chain([first_row] if first_row else [], rows)
    data_rows = _iter_data_rows(path, rows, header, column_count, schema, column_indices)
    return _build_table(path, schema, column_indices, data_rows, decimal_comma=delimiter != ",")


def has_header(path: Path, schema: TableSchema) -> bool:
    """Return whether one of the first lines of `path` names all required columns of `schema`."""
    with closing(read_lines(path, LABEL_FILE)) as lines:
        first_lines = list(islice(lines, _DETECTION_LINE_COUNT))
    return _find_header_delimiter(first_lines, [schema]) is not None


def _find_header_delimiter(first_lines: list[str], schemas: Sequence[TableSchema]) -> str | None:
    for delimiter in schemas[0].delimiters:
        for line in first_lines:
            fields = line[:_MAX_HEADER_CHARACTERS].strip().split(delimiter)
            headings = [text.strip('"') for text in fields]
            if any(not schema.find_missing_columns(headings) for schema in schemas):
                return delimiter
    return None


def _detect_delimiter(first_lines: list[str], schemas: Sequence[TableSchema]) -> str:
    if delimiter := _find_header_delimiter(first_lines, schemas):
        return delimiter
    delimiter = max(schemas[0].delimiters, key="".join(first_lines).count)
    is_used = any(delimiter in line for line in first_lines if not line.startswith("#"))
    return delimiter if is_used else " "


def _iter_rows(path: Path, lines: Iterator[str], delimiter: str) -> Iterator[_Row]:
    if delimiter == " ":
        lines = map(str.strip, lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for fields in reader:
            if any(map(str.strip, fields)):
                yield reader.line_num, fields
    except csv.Error as error:
        raise ParseError(path, reader.line_num, str(error)) from error


def _is_comment(fields: list[str]) -> bool:
    return fields[0].startswith("# ")


def _contains_number(fields: list[str], allows_timestamps: bool) -> bool:
    return any(math.isfinite(_parse_number(text, True, allows_timestamps)) for text in fields)


def _parse_number(text: str, decimal_comma: bool, allows_timestamps: bool) -> float:
    """Return NaN if `text` is not a number."""
    try:
        return float(text.replace(",", ".") if decimal_comma else text)
    except ValueError:
        return parse_timestamp(text) if allows_timestamps else math.nan


def _match_schema(
    path: Path,
    schemas: Sequence[TableSchema],
    description: str,
    header: list[str],
    first_row: _Row | None,
) -> tuple[TableSchema, dict[str, int]]:
    """Return the schema and its column indices, matched by heading or else by position."""
    for schema in schemas:
        if not schema.find_missing_columns(header):
            return schema, schema.find_column_indices(header)
    if first_row is None:
        if header:
            raise InputError(f"{path}: not {description}.")
        return schemas[0], schemas[0].find_column_indices(schemas[0].columns)
    line_number, fields = first_row
    for schema in schemas:
        indices = schema.find_column_indices(schema.columns)
        is_consistent = schema.find_column_indices(header).items() <= indices.items()
        if len(fields) > max(indices.values()) and schema.matches_row(fields) and is_consistent:
            return schema, indices
    closest_schema = max(schemas, key=lambda schema: len(schema.find_column_indices(header)))
    if closest_schema.find_column_indices(header):
        missing_columns = closest_schema.find_missing_columns(header)
        raise InputError(f"{path}: the header lacks {', '.join(missing_columns)}.")
    raise ParseError(path, line_number, f"not a row of {description}")


def _iter_data_rows(
    path: Path,
    rows: Iterator[_Row],
    header: list[str],
    column_count: int,
    schema: TableSchema,
    column_indices: dict[str, int],
) -> Iterator[_Row]:
    """Yield the rows that contain data, padded to at least `column_count` fields."""
    min_field_count = 1 + max(
        index for name, index in column_indices.items() if name not in schema.optional_columns
    )
    for line_number, fields in rows:
        if fields == header or _is_comment(fields):  # concatenated files repeat their header
            continue
        if len(fields) != column_count:
            if len(fields) < min_field_count or any(map(str.strip, fields[column_count:])):
                cause = f"expected {column_count} columns, found {len(fields)}"
                raise ParseError(path, line_number, cause)
            fields += [""] * (column_count - len(fields))
        yield line_number, fields


def _build_table(
    path: Path,
    schema: TableSchema,
    column_indices: dict[str, int],
    rows: Iterator[_Row],
    decimal_comma: bool,
) -> Table:
    line_number_batches = [np.zeros(0, int)]
    value_batches = {
        name: [np.zeros(0)] for name in schema.numeric_columns if name in column_indices
    }
    code_batches = {
        name: [np.zeros(0, int)] for name in schema.text_columns if name in column_indices
    }
    vocabularies: dict[str, dict[str, int]] = {name: {} for name in code_batches}
    for batch in batched(rows, _BATCH_ROWS, strict=False):
        line_numbers, row_fields = zip(*batch, strict=True)
        line_number_batches.append(np.array(line_numbers))
        columns = list(zip(*row_fields, strict=False))
        for name, batches in value_batches.items():
            fields = columns[column_indices[name]]
            values = _parse_numbers(fields, decimal_comma, schema.allows_timestamps)
            for row_index in np.flatnonzero(~np.isfinite(values)):
                if fields[row_index].strip() or name not in schema.optional_columns:
                    cause = f"{name} is {fields[row_index]!r:.40}, not a number such as 12.5"
                    raise ParseError(path, line_numbers[row_index], cause)
            batches.append(values)
        for name, batches in code_batches.items():
            batches.append(_encode_categories(columns[column_indices[name]], vocabularies[name]))
    return Table(
        path,
        schema,
        np.concatenate(line_number_batches),
        {name: np.concatenate(batches) for name, batches in value_batches.items()},
        {
            name: CategoricalColumn(list(vocabularies[name]), np.concatenate(batches))
            for name, batches in code_batches.items()
        },
    )


def _parse_numbers(
    fields: Sequence[str], decimal_comma: bool, allows_timestamps: bool
) -> np.ndarray:
    try:
        return np.array(fields, float)
    except ValueError:
        return np.array([_parse_number(text, decimal_comma, allows_timestamps) for text in fields])


def _encode_categories(fields: Sequence[str], vocabulary: dict[str, int]) -> np.ndarray:
    """Return the code of each field, and add new categories to `vocabulary`."""
    codes_by_field = {
        text: vocabulary.setdefault(
            normalize_unicode(text.strip().lstrip("\ufeff")), len(vocabulary)
        )
        for text in dict.fromkeys(fields)
    }
    return np.array([codes_by_field[text] for text in fields])
