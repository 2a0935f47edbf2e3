"""What `list` prints."""

import textwrap
from collections.abc import Iterator

from robustnas.cli.output import Result
from robustnas.pipelines.names import describe

_WIDTH, _LONGEST_NAME = 110, 22


def summary(result: Result) -> Iterator[str]:
    for kind, names in result.items():
        yield f"{kind}:"
        margin = " " * (min(max(map(len, names)), _LONGEST_NAME) + 4)
        for name, described in describe(kind)[kind].items():
            heading = f"  {name}  ".ljust(len(margin))
            yield _filled(described.text, heading, margin) or heading.rstrip()
            if described.settings:
                settings = "  ".join(f"{key}={value}" for key, value in described.settings.items())
                yield _filled(settings, margin + "  ", margin + "  ")
        yield ""
    yield "Settings follow a name after colons, as in pgd-linf:eps=4/255:steps=50. Defaults are shown."


def _filled(text: str, first: str, rest: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
