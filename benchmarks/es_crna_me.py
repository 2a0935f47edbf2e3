"""ES-CRNA-ME, its two ablations and random search, on one small NAS-Bench-201 supernet for CIFAR-10."""

import torch

import robustnas
from benchmarks.common import parser, print_table
from robustnas.attacks.suites import choose_attacks
from robustnas.evaluation.streaming import evaluate_split
from robustnas.spaces.base import SPACES
from robustnas.training.supernets import read_supernet

POPULATION, GENERATIONS, MEASURED_A_GENERATION = 8, 6, 2
_SIZES = f"population={POPULATION}:per_generation={MEASURED_A_GENERATION}:low_fidelity=60"
WHOLE_GENERATIONS = POPULATION * (1 + GENERATIONS)
WITH_SURROGATE = POPULATION + GENERATIONS * MEASURED_A_GENERATION
METHODS = {
    "ES-CRNA-ME": (f"es-crna-me:{_SIZES}", WITH_SURROGATE),
    "ES-CRNA": (f"es-crna-me:{_SIZES}:surrogate=false", WHOLE_GENERATIONS),
    "S-CRNA": (f"es-crna-me:{_SIZES}:surrogate=false:merge=false", WHOLE_GENERATIONS),
    "Random": ("random", WITH_SURROGATE),
}


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--workers", type=int)
    arguments = options.parse_args()
    data, home, rows = (
        robustnas.load_data(arguments.inputs / "data/cifar10"),
        arguments.out / "es-crna-me",
        [],
    )
    first = home / next(iter(METHODS))
    for name, (strategy, budget) in METHODS.items():
        reused = {} if home / name == first else {"supernet": first}
        found = robustnas.search(
            out=home / name,
            space="nb201",
            evaluator="supernet",
            strategy=strategy,
            budget=budget,
            data=data,
            images=250,
            low_images=40,
            workers=arguments.workers,
            **reused,
        )
        supernet = read_supernet(first / "supernet.safetensors", SPACES.create("nb201"), data)[0]
        winner = supernet.extract(found.best.arch, data.train.sample(256, 0).tensors()[0].split(64))
        suite = choose_attacks(None, "comprehensive")
        fresh = evaluate_split(winner, data.test.subset(slice(500)), suite, torch.device("cpu"), seed=1)
        kept = len(found.findings["merging"]["groups"]) if "merging" in found.findings else len(suite)
        cost = f"{found.passes:,}", f"{found.seconds:.0f}"
        rows.append(
            [
                name,
                kept,
                found.evaluations,
                found.low_fidelity,
                *cost,
                f"{100 * found.best.score:.1f}",
                f"{100 * fresh.mean:.1f}",
            ]
        )
    print_table(
        ["Method", "Attacks run", "Full", "Low", "Image passes", "Seconds", "Search score", "Fresh score"],
        rows,
    )


if __name__ == "__main__":
    main()
