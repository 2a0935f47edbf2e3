"""Renders sections as one self-contained HTML page, or as a fragment for a notebook."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jinja2

from robustnas.reports.contents import Contents
from robustnas.reports.section import Drawing, Headline, Section
from robustnas.reports.side_by_side import own_sections, shared_sections, shared_warnings
from robustnas.reports.style import figure_bytes
from robustnas.reports.table import printable
from robustnas.runs.folder import RunFolder


@dataclass(frozen=True)
class Page:
    title: str
    kind: str
    headlines: Sequence[Headline] = ()
    warnings: Sequence[str] = ()
    sections: Sequence[Section] = ()
    folder: RunFolder | None = None
    parts: Sequence["Page"] = ()
    """Each folder's own page, under a page of several."""

    @classmethod
    def of(cls, folders: Mapping[str, Contents]) -> "Page":
        """The page of one named folder, or of several side by side."""
        if len(folders) == 1:
            ((name, only),) = folders.items()
            return cls(name, only.kind, only.headlines(), only.warnings, only.sections(), only.folder)
        parts = [
            cls(name, each.kind, each.headlines(), (), own_sections(each, number), each.folder)
            for number, (name, each) in enumerate(folders.items(), start=1)
        ]
        title = f"{len(folders)} folders side by side"
        return cls(title, "report", (), shared_warnings(folders), shared_sections(folders), parts=parts)

    def drawings(self) -> dict[str, Drawing]:
        sections = (section for page in (self, *self.parts) for section in page.sections)
        return {name: draw for section in sections for name, draw in section.figures.items()}

    def html(self) -> str:
        return _environment().get_template("page.html.jinja").render(page=self)

    def fragment(self) -> str:
        """The text and tables alone, in a notebook's own style."""
        return _environment().get_template("fragment.html.jinja").render(page=self)


def _data_address(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _svg_address(draw: Drawing) -> str:
    """Figures are embedded as images, in which a browser runs no script."""
    return _data_address(figure_bytes(draw(), "svg", for_browser=True), "image/svg+xml")


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("robustnas.reports", "templates"),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "svg": _svg_address,
        "png": lambda png: _data_address(png, "image/png"),
        "png_width": lambda png: int.from_bytes(png[16:20]),
        "printable": printable,
        "json": lambda value: json.dumps(value, indent=1, ensure_ascii=False),
    }
    return environment
