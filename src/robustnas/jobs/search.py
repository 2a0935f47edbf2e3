"""Searching a space with any strategy and any evaluator."""

from dataclasses import replace
from pathlib import Path

from robustnas.execution.resources import Resources
from robustnas.options.base import job
from robustnas.options.search import SearchOptions
from robustnas.runs.folder import open_run
from robustnas.searching.plan import plan_search
from robustnas.searching.results import SearchResult
from robustnas.searching.study import carry_out


@job(SearchOptions)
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
    resources = Resources(options.device, options.workers, options.ray)
    plan = plan_search(options)
    settings = options.identity(plan.settings())
    former = {f"strategy.{key}": value for key, value in plan.strategy.former_defaults.items()}
    with open_run(options.out, "search", settings, old_defaults=former) as folder:
        result = carry_out(plan, folder, resources, options.top, prune=options.prune)
        if options.out is not None:
            result = replace(result, out=Path(options.out))
        folder.save_result(result)
    return result
