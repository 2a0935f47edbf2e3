"""`run --method es-crna-me` beside `auto` in the same time, and the noise of the score that it searches by.

Runs are timed and scored as in benchmarks.auto, and finished ones are kept.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys

import numpy as np
import torch

import robustnas
from benchmarks.auto import CPU_CLOCK, PROGRAM, score, scored
from benchmarks.common import hardware, number, parser, print_table
from robustnas.attacks.suites import choose_attacks
from robustnas.core.records import Request
from robustnas.data.dataset import Dataset
from robustnas.evaluators.supernet import SupernetMeasurer
from robustnas.pipelines.once_for_all.family import candidates, sizes_from, space_around
from robustnas.spaces.residual import Residual
from robustnas.strategies.domain import Constraints
from robustnas.tables.agreement import kendall
from robustnas.training.fitting import Trainer
from robustnas.training.ranks import Ranks
from robustnas.training.recipes import load_recipe
from robustnas.training.sizing import with_images
from robustnas.training.supernets import read_supernet

LIMITS, SHARED_MINUTES = (4_000_000, 1_000_000, 250_000), 3
TIGHT_LIMIT, TIGHT_MINUTES = 400_000, 5
PATHS, IMAGES, TUNING_IMAGES = 24, 500, 40_000


def scores_of(options, name, seed, label, *flags):
    """The score of each model of one run, from the largest."""
    home, data = options.out / "sizes" / f"{name}-{label}-{seed}", options.inputs / "data" / name
    record = home.with_suffix(".json")
    if not record.exists() and not options.no_runs:
        shutil.rmtree(home, ignore_errors=True)
        command = [
            sys.executable,
            "-c",
            CPU_CLOCK + PROGRAM,
            "run",
            "--json",
            "--tradeoff=none",
            "--workers=1",
        ]
        command += [*flags, f"--data={data}", f"--seed={seed}", f"--out={home}"]
        done = subprocess.run(
            command, stdout=subprocess.PIPE, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True
        )
        result, dataset = json.loads(done.stdout), robustnas.load_data(data)
        models = result["front"] or [result]
        record.write_text(
            json.dumps([score(scored(each["model"], dataset, result["eps"])) for each in models])
        )
    return json.loads(record.read_text()) if record.exists() else []


def three_limits(options, name, seed):
    flags = [f"--minutes={SHARED_MINUTES}", f"--max-macs={LIMITS[0]}", f"--front={LIMITS[1]},{LIMITS[2]}"]
    ours, minutes = scores_of(options, name, seed, "front", "--method=es-crna-me", *flags), SHARED_MINUTES / 3
    alone = (
        scores_of(options, name, seed, limit, f"--minutes={minutes}", f"--max-macs={limit}")
        for limit in LIMITS
    )
    return ours, [value for each in alone for value in each]


def tight_limit(options, name, seed):
    flags = [f"--minutes={TIGHT_MINUTES}", f"--max-macs={TIGHT_LIMIT}"]
    ours = scores_of(options, name, seed, "tight", "--method=es-crna-me", *flags)
    return ours[:1], scores_of(options, name, seed, "tight-auto", *flags)


def paths_of(options, name, seed):
    """The data, the supernet of `three_limits`, each size's candidates, and what scores those on a split."""
    home = options.out / "sizes" / f"{name}-front-{seed}"
    result, data = (
        json.loads((home / "result.json").read_text()),
        robustnas.load_data(options.inputs / "data" / name),
    )
    skeleton = robustnas.Skeleton(len(data.classes), data.image_shape)
    largest = Residual.parse(result["plan"]["entrants"][0]["arch"])
    sizes = sizes_from(largest, skeleton, Constraints(max_macs=LIMITS[0]), LIMITS[1:])
    supernet = read_supernet(home / "supernet/supernet.safetensors", space := space_around(sizes), data)[0]
    attacks, cpu = choose_attacks("clean,pgd-linf:steps=3", None), torch.device("cpu")

    def measured(archs, split, smooth):
        images = Dataset(data.name, data.train, split, split, data.classes)
        measurer = SupernetMeasurer(supernet, images, attacks, (IMAGES, IMAGES), skeleton, seed, smooth)
        return np.array([measurer(Request(arch), cpu).score for arch in archs])

    by_size = [candidates(size, space, skeleton, seed)[:PATHS] for size in sizes]
    return data, supernet, by_size, measured


def noise(options, name, seed):
    """τ between validation and test images, by size, for the smoothed and the plain accuracy."""
    data, _, by_size, measured = paths_of(options, name, seed)
    return [
        [
            kendall(measured(archs, data.validation, smooth), measured(archs, data.test, smooth))
            for archs in by_size
        ]
        for smooth in (True, False)
    ]


def agreement(options, name, seed):
    """τ of both scores with the test accuracy of each path after tuning, at the middle size."""
    data, supernet, by_size, measured = paths_of(options, name, seed)
    recipe = with_images(
        load_recipe("rapid:eps_ramp=0:lr=0.025:filter_lr=0.015"), TUNING_IMAGES, len(data.train)
    )
    trainer, final = Trainer.of(data, recipe.changed({"validation_images": 32}, "the recipe"), seed), []
    for arch in by_size[1]:
        trainer.fit(network := supernet.network_for(arch), Ranks(torch.device("cpu")))
        found = robustnas.evaluate(network, data.test, attacks="clean,multi-targeted")
        final.append(found.balanced["clean"] + found.worst_case_balanced)
    return [
        [kendall(measured(by_size[1], data.validation, smooth), np.array(final))] for smooth in (True, False)
    ]


ROWS = {"three": three_limits, "tight": tight_limit, "noise": noise, "agreement": agreement}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("rows", nargs="+", choices=ROWS, help="the last two need three")
    arguments.add_argument("--sets", nargs="+", default=["cifar10", "trash", "steel"])
    arguments.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments.add_argument("--no-runs", action="store_true", help="only print the finished runs")
    options = arguments.parse_args()
    torch.set_num_threads(1)
    cells = [(name, seed) for seed in options.seeds for name in options.sets]
    print(hardware())
    for row in options.rows:
        table, is_tau = [], row in ("noise", "agreement")
        for name, seed in cells:
            first, second = ROWS[row](options, name, seed)
            if first and len(first) == len(second):
                texts = [
                    ", ".join(number(value, ".2f" if is_tau else ".1f") for value in each)
                    for each in (first, second)
                ]
                table.append(
                    [f"`{name}`", seed, *texts, f"{statistics.fmean(first) - statistics.fmean(second):+.2f}"]
                )
        names = ["τ, smoothed", "τ, plain"] if is_tau else ["es-crna-me", "auto"]
        print_table(["Data", "Seed", *names, "Mean difference"], table)


if __name__ == "__main__":
    main()
