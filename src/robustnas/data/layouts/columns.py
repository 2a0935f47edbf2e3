"""Which columns of a label file hold the images, their classes and their splits."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from robustnas.core.errors import UsageError, excerpt, format_list, unknown
from robustnas.core.notices import warn
from robustnas.core.sheets import Sheet, fold_heading
from robustnas.data.classes import label_key
from robustnas.data.dataset import ROLES, Role
from robustnas.data.reading import Reading
from robustnas.data.split_names import role_of

PATHS = (
    *("path", "file", "filename", "filepath", "image", "image_path", "image_name", "img"),
    *("paths", "files", "filenames", "filepaths", "fname", "images", "image_file", "image_filename"),
    *("img_path", "img_name", "img_file", "picture", "photo", "image_id", "img_id", "file_id", "id_code"),
    *("id", "name"),
)
LABELS = (
    *("label", "class", "class_name", "category", "target"),
    *("labels", "label_name", "classes", "class_id", "label_id", "category_id", "y"),
)
SPLITS = ("split", "subset", "set", "partition")
_PERHAPS_SPLITS = ("usage", "dataset", "phase", "stage", "mode", "fold", "group", "type", "train_test")
_FLAG = re.compile(r"(?:is)?(train|val|test)(?:ing|id|idation)?(?:image|img|set)?")
_YES, _NO = ("true", "1", "yes", "y", "t"), ("false", "0", "no", "n", "f", "")
_MISSING = {
    "",
    "-",
    "--",
    "?",
    "\u2013",
    "\u2014",
    "na",
    "n/a",
    "<na>",
    "nan",
    "null",
    "unlabeled",
    "unlabelled",
}
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\0\u00ad\u200b]")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NULL!|NUM!)")


class Labels(NamedTuple):
    texts: list[str]
    """Empty where a row has no label."""
    source: str
    named: bool
    """Whether the heading says that these are labels."""
    headings: Sequence[str]


def is_missing(text: str) -> bool:
    return text.casefold() in _MISSING or bool(_SPREADSHEET_ERROR.fullmatch(text))


def label_text(cell: str) -> str:
    """Spreadsheets and data frames turn the label 3 into 3.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", cell)


def _as_seen(cell: str) -> str:
    """Without the differences that nobody can see in a spreadsheet, such as a no-break space."""
    return re.sub(r"[^\S\n]+", " ", _INVISIBLE.sub("", cell)).strip()


def cell_key(cell: str) -> str:
    """The same for cells that mean the same, and empty for one that says nothing."""
    text = unicodedata.normalize("NFKC", _as_seen(cell))
    text = re.sub(r"\D", "", text) if re.fullmatch(r"\d{1,3}([,. ']\d{3})+", text) else text
    return "" if is_missing(text) or text == "None" else label_key(label_text(text))


def headings_among(headings: Sequence[str], names: Sequence[str]) -> list[str]:
    """Those of `headings` that are one of `names`, in the order of the names."""
    return [h for name in names for h in headings if h and fold_heading(h) == fold_heading(name)]


def pick_heading(
    path: Path,
    headings: Sequence[str],
    usual: Sequence[str],
    chosen: str | None,
    setting: str,
    reading: Reading,
) -> str:
    """The `chosen` heading, or else the first `usual` one, or else the only one."""
    if chosen and not headings_among(headings, [chosen]):
        raise unknown(f"column of {path.name}", chosen, headings)
    found = headings_among(headings, [chosen] if chosen else usual)[:1] or headings
    if len(found) != 1:
        raise UsageError(
            f"{path} has no {setting} column among {format_list(headings, 12) or 'its columns'}: "
            f"give {reading.option(f'{setting}=COLUMN')}."
        )
    return found[0]


def sheet_roles(sheet: Sheet, reading: Reading) -> tuple[list[Role] | None, str | None]:
    """Each row's split and the column that gives it, if there is one."""
    chosen = reading.choices.split
    if chosen and chosen.lower() == "none":
        return None, sheet.find(*SPLITS)
    flags = [heading for heading in sheet.header if _FLAG.fullmatch(fold_heading(heading))]
    for heading in [chosen] if chosen else [*headings_among(sheet.header, SPLITS), *flags]:
        cells = [label_text(cell).lower() for cell in sheet.texts(heading)]
        if flag := _FLAG.fullmatch(fold_heading(heading)):
            if set(cells) <= {*_YES, *_NO}:
                return _flagged(sheet, flags if heading in flags else [heading]), heading
            if flag[0].startswith("is"):
                row = next(row for row, cell in enumerate(cells) if cell not in (*_YES, *_NO))
                raise sheet.fault(row, f"{excerpt(cells[row])} in {heading!r} is neither true nor false")
            continue
        if set(cells) == {"0", "1", "2"} and fold_heading(heading) == "partition":  # as CelebA has
            warn(f"0, 1 and 2 in {heading!r} are read as train, validation and test.")
            return [ROLES[int(cell)] for cell in cells], heading
        roles = {cell: role_of(cell or "train") for cell in set(sheet.texts(heading))}
        for row, cell in enumerate(sheet.texts(heading)):
            if roles[cell] is None:
                raise sheet.fault(
                    row,
                    f"the split {excerpt(cell)} is not train, val or test. Fix it, or ignore the column "
                    f"with {reading.option('split=none')}",
                )
        return [roles[cell] or "train" for cell in sheet.texts(heading)], heading
    for heading in headings_among(sheet.header, _PERHAPS_SPLITS):
        roles = {cell: role_of(cell) for cell in set(sheet.texts(heading))}
        if None not in roles.values():
            return [roles[cell] or "train" for cell in sheet.texts(heading)], heading
    return None, None


def _flagged(sheet: Sheet, headings: list[str]) -> list[Role]:
    """From columns such as `is_valid`. A row that no column claims trains, unless `is_train` says no."""
    flags = {}
    for heading in headings:
        flag = _FLAG.fullmatch(fold_heading(heading))
        flags[role_of(flag[1] if flag else "") or "train"] = sheet.texts(heading)
    otherwise: Role = "train" if "train" not in flags else "validation" if "test" in flags else "test"
    return [
        next((role for role, cells in flags.items() if label_text(cells[row]).lower() in _YES), otherwise)
        for row in range(len(sheet.rows))
    ]


def sheet_labels(sheet: Sheet, taken: Sequence[str | None], reading: Reading) -> Labels | None:
    """The classes of the rows, from the columns that are not `taken`. None if there are no others."""
    others = [heading for heading in sheet.header if heading and heading not in taken]
    others = [h for h in others if fold_heading(h) != fold_heading(reading.choices.group or "")]
    usual = headings_among(others, LABELS)
    if chosen := reading.choices.label:
        usual = [pick_heading(sheet.path, sheet.header, (), chosen, "label", reading)]
    elif usual and fold_heading(usual[0]) != "label":
        _refuse_rivals(sheet, usual, reading)
    if not usual:
        skipped = headings_among(others, (*PATHS[:-1], "index", "Unnamed: 0"))
        others = [h for h in others if h not in skipped and not _FLAG.fullmatch(fold_heading(h))]
        if not others:
            return None
        cells = {label_text(cell) for heading in others for cell in sheet.texts(heading)}
        if len(others) > 1 and cells <= {"0", "1"}:
            return Labels(_one_hot(sheet, others), "one column per class", True, others)
    heading = usual[0] if usual else pick_heading(sheet.path, others, (), None, "label", reading)
    texts = ["" if is_missing(cell) else label_text(cell) for cell in map(_as_seen, sheet.texts(heading))]
    return Labels(texts, f"the column {heading!r}", bool(usual), [heading])


def one_hot_labels(sheet: Sheet, paths: str) -> Labels | None:
    """Columns of 0 and 1 that mark one class per row are classes, even if called `train` or `target`."""
    columns = {
        h: [label_text(row[at]) for row in sheet.rows]
        for at, h in enumerate(sheet.header)
        if h and h != paths
    }
    marks = [heading for heading, cells in columns.items() if set(cells) <= {"0", "1"}]
    is_roboflow = sheet.path.name == "_classes.csv"
    if not is_roboflow:
        counts = [cells.count("1") for cells in zip(*(columns[heading] for heading in marks), strict=True)]
        only_flags = all(_FLAG.fullmatch(fold_heading(heading)) for heading in marks)
        has_labels = headings_among([heading for heading in columns if heading not in marks], LABELS)
        if only_flags or has_labels or max(counts) > 1 or sum(counts) < 0.9 * len(counts):
            return None
    return Labels(_one_hot(sheet, marks), "one column per class", True, marks) if len(marks) > 1 else None


def _refuse_rivals(sheet: Sheet, headings: list[str], reading: Reading) -> None:
    """Two columns of labels may name the same classes, as `class_id` and `class_name` do."""
    first = sheet.texts(headings[0])
    for rival in headings[1:]:
        second = sheet.texts(rival)
        if not len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second)):
            options = " or ".join(reading.option(f"label={heading}") for heading in (headings[0], rival))
            raise UsageError(
                f"{sheet.path} gives one set of classes in {headings[0]!r} and another in {rival!r}. "
                f"Give {options}."
            )


def _one_hot(sheet: Sheet, headings: list[str]) -> list[str]:
    labels = []
    for row, cells in enumerate(zip(*map(sheet.texts, headings), strict=True)):
        marked = [name for name, cell in zip(headings, cells, strict=True) if label_text(cell) == "1"]
        if len(marked) > 1:
            raise sheet.fault(row, f"the image is in the classes {format_list(marked)}. Give each image one")
        labels.append(marked[0] if marked and not is_missing(marked[0]) else "")
    return labels
