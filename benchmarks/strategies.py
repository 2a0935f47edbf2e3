"""Each strategy's mean regret on a table: how many points its best network lies below the table's."""

import functools

import numpy as np
import torch

from benchmarks.common import mean_text, parser, print_table
from benchmarks.equal_passes import largest_first, outcomes_of
from robustnas.core.devices import torch_threads
from robustnas.core.records import Request
from robustnas.core.seeds import derive_rng
from robustnas.evaluators.table import TableMeasurer
from robustnas.proxies.base import PROXIES
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import graph_of, space_of
from robustnas.strategies.base import STRATEGIES, Problem
from robustnas.strategies.domain import Constraints, Domain
from robustnas.tables.loading import load_table

BUDGETS = (20, 40, 80)
ROWS = "random,evolution,reinforce,nsga2,es-crna-me,bayes:warm=false,bayes+params,bayes"
CPU = torch.device("cpu")


def best_so_far(name, budget, seed, domain, measurer):
    """The search that `robustnas search` runs, without its journal. `name+proxy` chooses the warm start."""
    spec, _, proxy = name.partition("+")
    strategy = STRATEGIES.create(spec)
    if not proxy and strategy.wants_prior():
        proxy = "default"
    prior = (lambda archs: [prior_score(proxy, arch) for arch in archs]) if proxy else None
    problem = Problem(domain, budget, derive_rng(seed, "strategy"), measurer.evaluations, True, prior)
    outcomes = outcomes_of(strategy, problem, lambda request: measurer(request, CPU))
    return np.maximum.accumulate([outcome.sort_score for outcome in outcomes if outcome.fidelity == "full"])


@functools.cache
def prior_score(proxy: str, arch: str) -> float:
    graph = graph_of(arch, Skeleton())
    return PROXIES.create(proxy).of_graph(graph) if graph.connected else -np.inf


def best_by_budget(name, seed, domain, measurer):
    if name == "the N largest":
        archs = largest_first(domain, derive_rng(seed, "ties"))[: BUDGETS[-1]]
        scores = [measurer(Request(arch), CPU).sort_score for arch in archs]
        curves = [np.maximum.accumulate(scores)] * len(BUDGETS)
    elif name.startswith("es-crna-me"):
        curves = [best_so_far(name, budget, seed, domain, measurer) for budget in BUDGETS]
    else:  # these do not plan by their budget, so a short search is the start of a long one
        curves = [best_so_far(name, BUDGETS[-1], seed, domain, measurer)] * len(BUDGETS)
    return np.array([curve[:budget][-1] for curve, budget in zip(curves, BUDGETS, strict=True)])


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--table", default="nasrobbench201_cifar10.csv")
    options.add_argument("--target", default="pgd_eps8")
    options.add_argument("--seeds", type=int, default=30)
    options.add_argument("--strategies", default=ROWS, help="the N largest networks are always added")
    arguments = options.parse_args()
    table = load_table(arguments.inputs / "tables" / arguments.table)
    space, best = space_of(table.archs[0]), np.nanmax(table.column(arguments.target))
    measurers = [
        TableMeasurer(table, [arguments.target], space, Skeleton(), 100, seed)
        for seed in range(arguments.seeds)
    ]
    domain = Domain(space, Skeleton(), Constraints(), list(measurers[0].rows))
    rows = []
    for name in ["the N largest", *arguments.strategies.split(",")]:
        with torch_threads(1):
            regrets = [best - best_by_budget(name, seed, domain, each) for seed, each in enumerate(measurers)]
        rows.append([name, *map(mean_text, np.transpose(regrets))])
    print_table(["Strategy", *map(str, BUDGETS)], rows)


if __name__ == "__main__":
    main()
