"""Each strategy's mean regret on a table: how many points its best network lies below the table's."""

import numpy as np
import scipy.stats
import torch

from benchmarks.common import parser, print_table
from robustnas.core.devices import torch_threads
from robustnas.core.seeds import derive_rng
from robustnas.evaluators.table import TableMeasurer
from robustnas.proxies.base import PROXIES
from robustnas.spaces.base import SPACES, Skeleton
from robustnas.spaces.catalogue import graph_of
from robustnas.strategies.base import STRATEGIES, Problem, Study
from robustnas.strategies.domain import Constraints, Domain
from robustnas.tables.loading import load_table

BUDGETS = (20, 40, 80)
ROWS = "random,evolution,reinforce,nsga2,es-crna-me,bayes,bayes+params,bayes+default"


def best_so_far(name, budget, seed, domain, evaluator):
    """The search that `robustnas search` runs, without its journal. `name+proxy` is a warm start."""
    strategy, _, proxy = name.partition("+")
    prior = (lambda archs: [prior_score(proxy, arch) for arch in archs]) if proxy else None
    study = Study(
        STRATEGIES.create(strategy),
        Problem(domain, budget, derive_rng(seed, "strategy"), evaluator.evaluations, True, prior),
    )
    scores = []
    while requests := study.ask():
        outcomes = [evaluator(request, torch.device("cpu")) for request in requests]
        scores += [outcome.sort_score for outcome in outcomes if outcome.fidelity == "full"]
        study.tell(outcomes)
    return np.maximum.accumulate(scores)


def prior_score(proxy: str, arch: str) -> float:
    graph = graph_of(arch, Skeleton())
    return PROXIES.create(proxy).of_graph(graph) if graph.connected else -np.inf


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--table", default="nasrobbench201_cifar10.csv")
    options.add_argument("--target", default="pgd_eps8")
    options.add_argument("--seeds", type=int, default=30)
    options.add_argument("--strategies", default=ROWS)
    arguments = options.parse_args()
    table, space = load_table(arguments.inputs / "tables" / arguments.table), SPACES.create("nb201")
    domain, best = Domain(space, Skeleton(), Constraints(), table.archs), table.column(arguments.target).max()
    evaluators = [
        TableMeasurer(table, [arguments.target], space, Skeleton(), 100, seed)
        for seed in range(arguments.seeds)
    ]
    rows = []
    for name in arguments.strategies.split(","):
        regrets = []
        for seed, evaluator in enumerate(evaluators):
            # Only es-crna-me plans by its budget. For the others a short search is the start of a long one.
            budgets = BUDGETS if name.startswith("es-crna-me") else BUDGETS[-1:]
            with torch_threads(1):
                runs = {budget: best_so_far(name, budget, seed, domain, evaluator) for budget in budgets}
            regrets.append([best - runs.get(budget, runs[BUDGETS[-1]])[budget - 1] for budget in BUDGETS])
        margins = scipy.stats.t.ppf(0.975, len(regrets) - 1) * scipy.stats.sem(regrets)
        rows.append(
            [
                f"`{name}`",
                *(f"{m:.2f} ± {e:.2f}" for m, e in zip(np.mean(regrets, axis=0), margins, strict=True)),
            ]
        )
    print_table(["Strategy", *map(str, BUDGETS)], rows)


if __name__ == "__main__":
    main()
