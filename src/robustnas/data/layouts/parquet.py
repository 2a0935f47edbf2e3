"""Parquet files of encoded images, as Hugging Face publishes image sets."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from robustnas.core.archives import Allowance, made_once
from robustnas.core.errors import UsageError, first_line, format_list, import_extra
from robustnas.core.notices import warn
from robustnas.data.classes import distinct_names
from robustnas.data.dataset import Role
from robustnas.data.entries import Entry, Listing
from robustnas.data.layouts.columns import (
    LABELS,
    PATHS,
    SPLITS,
    cell_key,
    is_missing,
    label_text,
    pick_heading,
)
from robustnas.data.reading import Reading
from robustnas.data.split_names import role_among, role_of, unknown_splits

_ROWS_AT_ONCE = 32
_SHARD = re.compile(r"-\d+-of-\d+.*")
_PLAIN = re.compile(r"(large_)?string|u?int\d+|double|dictionary<values=string.*")


def in_unknown_splits(origin: Path, files: list[Path]) -> list[Path]:
    """Such as `fog-00000.parquet` and `test_fog-00000.parquet`, beside files of `train` and `test`."""

    def split_name(file: Path) -> str:
        places = [_SHARD.sub("", file.stem), *reversed(file.relative_to(origin).parent.parts)]
        return next(filter(role_of, places), places[0])

    names = {file: split_name(file) for file in files}
    unknown = unknown_splits(names.values())
    homes = {file.parent for file in files if role_of(names[file]) == "train"}
    at_home = {names[file] for file in files if file.parent in homes}
    return [f for f in files if names[f] in unknown or (f.parent not in homes and names[f] in at_home)]


def list_parquet(
    origin: Path,
    files: list[Path],
    reading: Reading,
    rename: Callable[[list[str]], list[str]] = distinct_names,
) -> Listing:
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
            table = _Table(file, reading, rename)
            found = list(table.entries(roles[file]))
        except (arrow.ArrowException, UnicodeDecodeError) as error:
            raise UsageError(f"{file} is not a readable Parquet file ({first_line(error)}).") from None
        if unlabelled := table.rows - len(found):
            warn(f"{unlabelled:,} rows of {file} have no label, and are left out.")
        entries += found
        names = names or table.names
    layout = f"Parquet, with images in the column {table.image!r} and classes in {table.label!r}"
    return Listing(
        entries,
        layout,
        names,
        split_column=table.split,
        numbered=all(entry.label.isdecimal() for entry in entries),
    )


def _file_role(origin: Path, file: Path) -> Role:
    places = [] if file == origin else reversed(file.relative_to(origin).parts)
    return role_among(places) or "train"


class _Table:
    def __init__(self, path: Path, reading: Reading, rename: Callable[[list[str]], list[str]]) -> None:
        self.path = path
        # Without a buffer size, a whole column of a row group is read at once.
        self.file = import_extra("pyarrow.parquet", "parquet").ParquetFile(path, buffer_size=2**20)
        self.rows: int = self.file.metadata.num_rows
        schema, choices = self.file.schema_arrow, reading.choices
        encoded = [field.name for field in schema if "binary" in str(field.type)]
        self.image = pick_heading(path, encoded or schema.names, PATHS, choices.path, "path", reading)
        others = [name for name in schema.names if name != self.image]
        self.split = next((name for name in others if name.lower() in (choices.split, *SPLITS)), None)
        others = [name for name in others if name not in (self.split, choices.group)]
        self.label = pick_heading(path, others, LABELS, choices.label, "label", reading)
        self.is_encoded = bool(encoded)
        self.names = rename(_class_names(schema.metadata or {}, self.label) or []) or None
        plain = (field.name for field in schema if _PLAIN.fullmatch(str(field.type)))
        self.others = [name for name in plain if name not in (self.image, self.label, self.split)]
        self.has_names = "path: string" in str(schema.field(self.image).type)

    def entries(self, role: Role) -> Iterator[Entry]:
        others = [*self.others, self.split] if self.split else self.others
        columns = self.file.read([self.label, *others]).to_pydict()
        labels = [self._label(value) for value in columns[self.label]]
        if not any(labels):
            return
        roles = [role_of(str(text)) or role for text in columns[self.split]] if self.split else None
        names = self.file.read([f"{self.image}.path"]).column(0).to_pylist() if self.has_names else None
        for row, (path, label) in enumerate(zip(self._paths(), labels, strict=True)):
            if label:
                cells = tuple(
                    (
                        h,
                        (str if h == self.split else cell_key)(
                            str(columns[h][row] if columns[h][row] is not None else "")
                        ),
                    )
                    for h in others
                )
                name = (names[row]["path"] if names and names[row] else None) or f"{self.path.name}/{row}"
                yield Entry(
                    path, label, roles[row] if roles else role, cells, name if self.is_encoded else ""
                )

    def _label(self, value: Any) -> str | None:
        if isinstance(value, list | dict):
            raise UsageError(
                f"{self.path} has several values per row in {self.label!r}. Give each one class."
            )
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
