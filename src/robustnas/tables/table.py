"""Known results: one row an architecture."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from robustnas.core.errors import UsageError
from robustnas.core.sheets import Sheet
from robustnas.spaces.catalogue import tidy_arch

ARCH_HEADINGS = ("arch", "architecture", "genotype")


@dataclass(frozen=True)
class Table:
    sheet: Sheet
    archs: list[str]

    @classmethod
    def of_sheet(cls, sheet: Sheet, resolve: Callable[[str], str] = tidy_arch) -> "Table":
        archs = []
        for row, text in enumerate(sheet.texts(sheet.find(*ARCH_HEADINGS) or "arch")):
            try:
                archs.append(resolve(text))
            except UsageError as error:
                raise sheet.fault(row, str(error)) from None
        return cls(sheet, archs)

    @classmethod
    def of_fractions(cls, origin: Path, rows: dict[str, dict[str, float]], scale: float = 100) -> "Table":
        """From each architecture's accuracies, which are stored as percentages."""
        if not rows:
            raise UsageError(f"{origin} holds no results.")
        names = list(dict.fromkeys(name for row in rows.values() for name in row))
        cells = [
            [arch, *(f"{scale * row[n]:.10g}" if n in row else "" for n in names)]
            for arch, row in rows.items()
        ]
        return cls.of_sheet(Sheet(origin, ["arch", *names], cells, list(range(1, len(cells) + 1))))

    def column(self, name: str) -> NDArray[np.float64]:
        """NaN marks a row without a value."""
        values = self.sheet.numbers(name)
        values[~np.isfinite(values)] = np.nan
        if np.isnan(values).all():
            raise UsageError(f"The column {name!r} of {self.sheet.path} is empty. Choose another.")
        return values

    def clean_column(self, target: str) -> str | None:
        """The clean accuracy that goes with `target`, which may carry a data set's prefix."""
        prefix = target.partition("_")[0]
        return self.sheet.find(f"{prefix}_clean", "clean")
