"""How well a small NAS-Bench-201 supernet, trained with `rapid`, ranks NAS-RobBench-201's networks."""

import argparse
from pathlib import Path

import numpy as np

import robustnas
from benchmarks.common import parser, print_table, tau_text
from robustnas.data.dataset import Dataset
from robustnas.reports.searches import read_search
from robustnas.runs.folder import RunFolder
from robustnas.spaces.catalogue import arch_key
from robustnas.tables.loading import load_table

SIDE, CHANNELS = 16, 8


def add_supernet_options(options: argparse.ArgumentParser) -> None:
    options.add_argument("--data", default="cifar10", help="all of CIFAR-10")
    options.add_argument("--workers", type=int)


def small_images(arguments: argparse.Namespace) -> Dataset:
    return robustnas.load_data(arguments.data, image_size=SIDE)


def supernet_folder(arguments: argparse.Namespace) -> Path:
    return arguments.out / "supernet-ranking"


def published_accuracies(inputs: Path) -> dict[str, float]:
    """Under PGD at 8/255, after training from scratch at full size, by each cell's key."""
    table = load_table(inputs / "tables/nasrobbench201_cifar10.csv")
    return dict(zip(map(arch_key, table.archs), table.column("pgd_eps8"), strict=True))


def main() -> None:
    options = parser(__doc__)
    add_supernet_options(options)
    options.add_argument("--epochs", type=int, default=8)
    options.add_argument("--cells", type=int, default=1, help="a stage")
    arguments = options.parse_args()
    robustnas.search(
        out=supernet_folder(arguments),
        space="nb201",
        evaluator="supernet",
        strategy="random",
        budget=150,
        attacks="pgd-linf:steps=7",
        recipe=f"rapid:epochs={arguments.epochs}",
        search_cells=arguments.cells,
        search_channels=CHANNELS,
        images=1000,
        data=small_images(arguments),
        workers=arguments.workers,
    )
    published = published_accuracies(arguments.inputs)
    found = read_search(RunFolder.read(supernet_folder(arguments))).candidates
    found = sorted((each for each in found if each.score is not None), key=lambda each: each.arch)
    target = np.array([published[arch_key(each.arch)] for each in found])
    rankings = {
        "Supernet": [each.score for each in found],
        "Parameter count": [each.params for each in found],
    }
    print_table(
        ["Ranking", "n", "τ (95% interval)"],
        [[name, len(found), tau_text(np.array(scores, float), target)] for name, scores in rankings.items()],
    )


if __name__ == "__main__":
    main()
