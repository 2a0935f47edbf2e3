"""`list`: the names that other commands accept."""

from __future__ import annotations

from typing import TYPE_CHECKING

from robustnas.commands.options import Options, command, option

if TYPE_CHECKING:
    from robustnas.pipelines.names import Description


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


@command(NamesOptions)
def describe_names(options: NamesOptions) -> dict[str, dict[str, Description]]:
    """What the `list` command prints: each name's meaning and settings, by kind. Plug-ins are included.

    Example:
        >>> robustnas.describe_names("attacks")["attacks"]["pgd-linf"].settings["steps"]
        '20'
    """
    from robustnas.pipelines.names import describe

    return describe(options.kind)


@command(NamesOptions)
def names(options: NamesOptions) -> dict[str, list[str]]:
    """The names that the other functions accept, by kind. Plug-ins are included.

    Example:
        >>> "zcp" in robustnas.names("proxies")["proxies"]
        True
    """
    from robustnas.pipelines.names import describe

    return {kind: list(described) for kind, described in describe(options.kind).items()}
