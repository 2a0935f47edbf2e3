"""The options of `list`."""

from __future__ import annotations

from robustnas.options.base import Options, option


class NamesOptions(Options):
    """List the names that other commands accept, with their meanings and settings."""

    command, function = "list", "names"
    examples = ("proxies",)

    kind: str | None = option(
        "Such as proxies, attacks or architectures.",
        default=None,
        kw_only=False,
        argument=True,
        shown_default="every kind",
    )
