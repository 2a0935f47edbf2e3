"""Parquet files of encoded images, as Hugging Face publishes image sets."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from robustnas.core.archives import Allowance, made_once
from robustnas.core.errors import UsageError, first_line, format_list, import_extra
from robustnas.data.dataset import Role, Source
from robustnas.data.entries import Entry, Listing, from_listing
from robustnas.data.layouts.columns import LABELS, PATHS, SPLITS, is_missing, label_text, pick_heading
from robustnas.data.reading import Reading
from robustnas.data.split_names import role_among, role_of

_ROWS_AT_ONCE = 32


def read_parquet(origin: Path, files: list[Path], reading: Reading) -> Source:
    """Each file's split is that of its name or its folder. The images are unpacked into the cache."""
    arrow = import_extra("pyarrow", "parquet")
    roles = {file: _file_role(origin, file) for file in files}
    if len({file.parent for file in files if roles[file] == "train"}) > 1:
        folders = sorted({str(file.parent) for file in files})
        raise UsageError(f"{origin} holds several data sets: {format_list(folders)}. Give one of them.")
    entries: list[Entry] = []
    names: list[str] | None = None
    for file in files:
        try:
            table = _Table(file, reading)
            found = list(table.entries(roles[file]))
        except (arrow.ArrowException, UnicodeDecodeError) as error:
            raise UsageError(f"{file} is not a readable Parquet file ({first_line(error)}).") from None
        if unlabelled := table.rows - len(found):
            reading.warnings.append(f"{unlabelled:,} rows of {file} have no label, and are left out.")
        entries += found
        names = names or table.names
    layout = f"Parquet, with images in the column {table.image!r} and classes in {table.label!r}"
    return from_listing(origin, Listing(entries, layout, names), reading)


def _file_role(origin: Path, file: Path) -> Role:
    places = [] if file == origin else reversed(file.relative_to(origin).parts)
    return role_among(places) or "train"


class _Table:
    def __init__(self, path: Path, reading: Reading) -> None:
        self.path = path
        # Without a buffer size, a whole column of a row group is read at once.
        self.file = import_extra("pyarrow.parquet", "parquet").ParquetFile(path, buffer_size=2**20)
        self.rows: int = self.file.metadata.num_rows
        schema, choices = self.file.schema_arrow, reading.choices
        encoded = [field.name for field in schema if "binary" in str(field.type)]
        self.image = pick_heading(path, encoded or schema.names, PATHS, choices.path, "path", reading)
        others = [name for name in schema.names if name != self.image]
        self.split = next((name for name in others if name.lower() in (choices.split, *SPLITS)), None)
        others = [name for name in others if name != self.split]
        self.label = pick_heading(path, others, LABELS, choices.label, "label", reading)
        self.is_encoded = bool(encoded)
        self.names = _class_names(schema.metadata or {}, self.label)

    def entries(self, role: Role) -> Iterator[Entry]:
        columns = self.file.read([name for name in (self.label, self.split) if name]).to_pydict()
        labels = [self._label(value) for value in columns[self.label]]
        if not any(labels):
            return
        roles = [role_of(str(text)) or role for text in columns[self.split]] if self.split else None
        for row, (path, label) in enumerate(zip(self._paths(), labels, strict=True)):
            if label:
                yield Entry(path, label, roles[row] if roles else role)

    def _label(self, value: Any) -> str | None:
        if isinstance(value, list | dict):
            raise UsageError(f"{self.path} has several values a row in {self.label!r}. Give each one class.")
        if value is None or value == -1 or is_missing(str(value)):  # hidden test labels are -1
            return None
        if self.names and isinstance(value, int):
            if not 0 <= value < len(self.names):
                raise UsageError(f"{self.path} has the label {value}, but names {len(self.names)} classes.")
            return self.names[value]
        return label_text(str(value))

    def _cells(self) -> Iterator[Any]:
        for batch in self.file.iter_batches(_ROWS_AT_ONCE, columns=[self.image]):
            yield from batch.column(0).to_pylist()

    def _paths(self) -> list[str]:
        if not self.is_encoded:
            return [str(self.path.resolve().parent / str(cell)) for cell in self._cells()]

        def unpack(folder: Path) -> None:
            allowance = Allowance(self.path, folder)
            for row, cell in enumerate(self._cells()):
                content = cell.get("bytes") if isinstance(cell, dict) else cell
                if content is None and isinstance(cell, dict) and cell.get("path"):
                    beside = self.path.parent / cell["path"]
                    content = beside.read_bytes() if beside.is_file() else None
                allowance.spend(len(content or b""))
                (folder / f"row-{row}").write_bytes(content or b"")

        folder = made_once(self.path, unpack, self.image)
        return [str(folder / f"row-{row}") for row in range(self.rows)]


def _class_names(metadata: dict[bytes, bytes], column: str) -> list[str] | None:
    try:
        return [
            str(name) for name in json.loads(metadata[b"huggingface"])["info"]["features"][column]["names"]
        ]
    except (KeyError, TypeError, ValueError):
        return None
