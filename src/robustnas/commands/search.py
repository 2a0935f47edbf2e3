"""`search`: search a space with any strategy and any evaluator."""

from __future__ import annotations

from typing import TYPE_CHECKING

from robustnas.commands.options import command
from robustnas.commands.search_options import SearchOptions
from robustnas.core.errors import UsageError

if TYPE_CHECKING:
    from robustnas.searching.results import SearchResult


@command(SearchOptions)
def search(options: SearchOptions) -> SearchResult:
    """Search a space for the architectures that an evaluator scores highest.

    `space`, `strategy`, `evaluator` and `proxy` each take a name with optional `:key=value` settings, or a
    settings object. `evaluator` may also be a function of the architecture's text, which returns a score
    or a dict of metrics with "score". `cells` and `channels` size the final network, to which the limits
    apply. The same call with the same `out` resumes.

    Returns:
        The best candidate, the top ones, and what the search cost.

    Example:
        >>> found = robustnas.search(space="nb201", proxy="zcp", budget=200, max_params=500_000)
        >>> found = robustnas.search(evaluator=lambda arch: arch.count("sep_conv"), strategy="evolution")
        >>> found.best.arch, found.best.score
    """
    from robustnas.commands.search_components import parse_search
    from robustnas.spaces.base import Skeleton

    resources, output, parsed = options.resources(), options.output(), parse_search(options)
    dataset = parsed.evaluator.adapted(options.dataset(output, splits=["train", "validation"]))
    skeleton = Skeleton(len(dataset.classes), dataset.image_shape, *options.size())
    if options.data is None and parsed.evaluator.known_archs():
        if options.image_size is not None:
            raise UsageError("A table's networks are counted at 32×32. To use --image-size, give --data too.")
        skeleton = Skeleton(10, (3, 32, 32), *options.size())
    if output.is_new:
        for size in (options.size(), (options.search_cells, options.search_channels)):
            parsed.check_size(size, skeleton)
    return parsed.run(dataset, skeleton, output, resources)
