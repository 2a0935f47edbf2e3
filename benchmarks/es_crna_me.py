"""ES-CRNA-ME against its ablations, random search and the largest networks, at equal image passes.

`supernet` searches the supernet that benchmarks.supernet_ranking has trained. `table` searches 12
evaluations of NAS-Bench-201-R. The fidelities are 1:50, as in the paper.
"""

import argparse
import dataclasses
import functools
import json
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor

import torch

from benchmarks.common import mean_text, parser, print_table
from benchmarks.equal_passes import FULL_METHOD, MULTIPLES, UNMERGED, compare
from benchmarks.residual_table import SUITE, attacked
from benchmarks.supernet_ranking import (
    add_supernet_options,
    published_accuracies,
    small_images,
    supernet_folder,
)
from robustnas.core.containers import core_count
from robustnas.core.devices import choose_device
from robustnas.core.files import write_atomically
from robustnas.core.records import Outcome, Request
from robustnas.core.seeds import derive_rng
from robustnas.evaluators.supernet import SupernetMeasurer
from robustnas.evaluators.table import TableMeasurer
from robustnas.runs.folder import SUPERNET
from robustnas.spaces.base import SPACES, Skeleton
from robustnas.spaces.catalogue import arch_key
from robustnas.strategies.domain import Constraints, Domain
from robustnas.tables.loading import load_table
from robustnas.training.fitting import Trainer
from robustnas.training.ranks import Ranks
from robustnas.training.recipes import load_recipe
from robustnas.training.supernets import read_supernet

BUDGET, LOW_IMAGES, FULL_IMAGES, HELD_OUT_IMAGES = 50, 20, 1000, 1000
SETTINGS = ":low_fidelity=100"
TABLE_BUDGET, TABLE_IMAGES = 80, {"low": 100, "full": 5000}
TABLE_RADII = {"fgsm": (1, 2, 4, 8), "pgd": (0.1, 0.5, 1, 2), "apgd": (0.1, 0.5, 1)}
TABLE_STEPS = {"fgsm": 1, "pgd": 40, "apgd": 100}
TABLE_PASSES = {"clean": 1} | {
    f"{attack}_eps{eps}": 2 * TABLE_STEPS[attack] + 1
    for attack, radii in TABLE_RADII.items()
    for eps in radii
}
"""For one image. A table holds no count, so every attack is charged for all its steps."""
RETRAINED, RETRAINING_IMAGES = (FULL_METHOD, "Random"), 90_000


def on_supernet(arguments: argparse.Namespace, seed: int) -> dict:
    record = arguments.out / "es-crna-me" / f"supernet-{seed}.json"
    if record.exists():
        return json.loads(record.read_text())
    data, space, device = small_images(arguments), SPACES.create("nb201"), choose_device()
    supernet = read_supernet(supernet_folder(arguments) / SUPERNET, space, data)[0]
    size, unseen = supernet.skeleton, dataclasses.replace(data, validation=data.test)
    searching = SupernetMeasurer(supernet, data, SUITE, (LOW_IMAGES, FULL_IMAGES), size, seed)
    judging = SupernetMeasurer(supernet, unseen, SUITE, (HELD_OUT_IMAGES, HELD_OUT_IMAGES), size, 0)
    measure = functools.cache(lambda request: searching(request, device))
    result = compare(SETTINGS, BUDGET, Domain(space, size, Constraints()), tuple(SUITE), measure, seed)
    winners = {arch for each in result["winners"].values() for arch in each.values() if arch}
    result["held_out"] = {arch: 100 * judging.measure(Request(arch), device).score for arch in winners}
    recipe = load_recipe("rapid", epochs=2, epoch_images=RETRAINING_IMAGES // 2)
    result["retrained"] = {}
    for arch in {result["winners"][name]["1"] for name in RETRAINED}:
        trainer = Trainer.of(data, recipe, seed)
        trainer.fit(network := trainer.network(arch, size), Ranks(device))
        result["retrained"][arch] = attacked(network, data.test, HELD_OUT_IMAGES, HELD_OUT_IMAGES)
    record.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(record, json.dumps(result))
    return result


def on_table(arguments: argparse.Namespace, seed: int) -> dict:
    table, space = load_table(arguments.inputs / "tables/nb201r_cifar10.csv"), SPACES.create("nb201")
    truth = TableMeasurer(table, list(TABLE_PASSES), space, Skeleton(), 1, seed)

    def measure(request: Request) -> Outcome:
        """Real evaluations all see the same images, so their noise is shared here."""
        images, exact = TABLE_IMAGES[request.fidelity], truth.rows[request.arch]
        difficulties = 100 * derive_rng(seed, request.arch).random(images)
        metrics = {name: 100 * float((difficulties < exact[name]).mean()) for name in truth.wanted(request)}
        score, passes = truth.combined(request, metrics), images * sum(map(TABLE_PASSES.get, metrics))
        return Outcome(request.arch, request.fidelity, score, metrics=metrics, passes=passes)

    domain = Domain(space, Skeleton(), Constraints(), table.archs)
    result = compare("", TABLE_BUDGET, domain, truth.evaluations, measure, seed)
    winners = {arch for each in result["winners"].values() for arch in each.values() if arch}
    return result | {"held_out": {arch: truth.combined(Request(arch), truth.rows[arch]) for arch in winners}}


def held_out(results: list[dict], method: str, multiple: float) -> list[float]:
    """One score a seed, or none if the method had no winner by then in some seed."""
    winners = [each["winners"][method].get(str(multiple)) for each in results]
    return (
        [each["held_out"][arch] for each, arch in zip(results, winners, strict=True)] if all(winners) else []
    )


def print_scores(results: list[dict]) -> None:
    passes, kept = (statistics.fmean(each[key] for each in results) for key in ("passes", "attacks_run"))
    print(f"\n{FULL_METHOD} took {passes:,.0f} passes, and ran {kept:.1f} of {len(SUITE)} evaluations.")
    own, rows = held_out(results, FULL_METHOD, 1), []
    for method in results[0]["winners"]:
        scores = [held_out(results, method, multiple) for multiple in MULTIPLES]
        lead = [first - second for first, second in zip(own, held_out(results, method, 1), strict=True)]
        rows.append([method, *(mean_text(each) if each else "" for each in scores), mean_text(lead)])
    print_table(["Method", *(f"{each:g}×" for each in MULTIPLES), f"{FULL_METHOD}'s lead at 1×"], rows)
    matching = (each for each in MULTIPLES if sum(held_out(results, UNMERGED, each)) >= sum(own))
    print(f"\n{UNMERGED} first matches it at {next(matching, f'over {MULTIPLES[-1]}')}× the passes.")


def print_winners(results: list[dict], published: dict[str, float]) -> None:
    rows = []
    for method in results[0]["winners"]:
        winners, columns = [each["winners"][method]["1"] for each in results], ["", ""]
        if method in RETRAINED:
            figures = [each["retrained"][arch] for each, arch in zip(results, winners, strict=True)]
            suite = [statistics.fmean(each[f"suite_{name}"] for name in SUITE) for each in figures]
            columns = [mean_text(suite), mean_text([each["robust"] for each in figures])]
        rows.append([method, *columns, mean_text([published[arch_key(arch)] for arch in winners])])
    print_table(["Winner of", "Retrained: 12 evaluations", "Retrained: robust", "NAS-RobBench-201"], rows)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("on", choices=["supernet", "table"])
    options.add_argument("--seeds", type=int, default=5)
    add_supernet_options(options)
    arguments = options.parse_args()
    work = functools.partial(on_table if arguments.on == "table" else on_supernet, arguments)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(arguments.workers or core_count(), spawn, torch.set_num_threads, (1,)) as pool:
        results = list(pool.map(work, range(arguments.seeds)))
    print_scores(results)
    if arguments.on == "supernet":
        print_winners(results, published_accuracies(arguments.inputs))


if __name__ == "__main__":
    main()
