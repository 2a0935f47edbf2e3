"""Puts a report's sections into one self-contained HTML page."""

import base64
import json
from importlib import resources

import jinja2

from robustnas.reports.sections import Section
from robustnas.reports.style import figure_bytes
from robustnas.runs.folder import RunFolder


def _data_address(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _headline(folder: RunFolder) -> dict[str, str]:
    result = folder.result() or {}
    figures = {}
    if folder.kind in ("run", "train") and result:
        for name in ("clean", "pgd-linf"):
            if result["accuracy"].get(name) is not None:
                eps = result["evaluation"]["settings"][name].get("eps")
                figures[f"PGD-20 at {255 * eps:g}/255" if eps is not None else "Clean"] = (
                    f"{result['accuracy'][name]:.1%}"
                )
        figures |= {"Parameters": f"{result['params']:,}", "MACs": f"{result['macs'] / 1e6:,.1f} M"}
    elif folder.kind == "search" and result:
        best = result["best"]
        figures = {
            "Best score": f"{best['score']:.5g}",
            "Parameters": f"{best['params']:,}",
            "Candidates": str(result["evaluations"]),
        }
    return figures


def render(folder: RunFolder, sections: list[Section]) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    # Figures are embedded as images, in which a browser runs no script.
    environment.filters["svg"] = lambda figure: _data_address(figure_bytes(figure, "svg"), "image/svg+xml")
    environment.filters["png"] = lambda picture: _data_address(picture, "image/png")
    result = folder.result()
    warnings = ["This run has not finished. Repeat its command to resume it."] if result is None else []
    warnings += (result or {}).get("warnings", [])
    return environment.from_string(
        resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    ).render(
        name=folder.path.resolve().name,
        kind=folder.kind,
        headline=_headline(folder),
        warnings=warnings,
        sections=sections,
        command=folder.manifest.get("command"),
        versions=folder.manifest.get("versions", {}),
        settings=json.dumps(folder.settings, indent=1, ensure_ascii=False),
    )
