"""What `list` prints."""

import textwrap
from collections.abc import Iterator

from robustnas.cli.output import Result


def summary(result: Result) -> Iterator[str]:
    for kind, names in result.items():
        yield textwrap.fill(
            f"{kind}: {', '.join(names)}", 100, subsequent_indent="    ", break_on_hyphens=False
        )
