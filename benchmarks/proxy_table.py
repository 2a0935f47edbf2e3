"""Every proxy on the three benchmarks, and our values beside NAS-Bench-Suite-Zero's."""

import csv

import numpy as np

from benchmarks.common import number, parser, print_table
from robustnas import correlate, score_archs
from robustnas.core.seeds import derive_seed, digest
from robustnas.data.loading import load_data
from robustnas.proxies.base import PROXIES
from robustnas.tables.agreement import spearman
from robustnas.tables.loading import load_table

SAMPLE = 300
OURS = ["default", "path-capacity"]
# Unless --full is given, these run on smaller networks, and some with fewer images or repeats.
COSTLY = [
    *("az-nas:batch=32", "croze", "gradsign", "grasp:batch=32", "meco", "mgm", "neg-mgm"),
    *("swap:repeats=2", "zen:repeats=2", "zico:batch=32"),
]
SUITE_ZERO = {"naswot": "nwot", "jacob_cov": "jacov"} | {
    n: n for n in ("synflow", "snip", "grad_norm", "fisher")
}


def held_out(arch: str) -> bool:
    """Half of every table. `path-capacity` was chosen without these rows, and without `sampled` ones."""
    return derive_seed("held out", arch) % 2 == 1


def sampled(archs: list[str]) -> list[str]:
    """The rows that `correlate --sample 300` takes, in its order."""
    return sorted(archs, key=lambda arch: digest(0, arch))[:SAMPLE]


def joined_table(tables, path):
    """Both NAS-Bench-201 benchmarks in one file, so that each network is scored once."""
    trained, standard = (
        load_table(tables / "nasrobbench201_cifar10.csv"),
        load_table(tables / "nb201r_cifar10.csv"),
    )
    fgsm = dict(zip(standard.archs, standard.column("fgsm_eps8"), strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        rows = zip(trained.archs, trained.column("clean"), trained.column("pgd_eps8"), strict=True)
        csv.writer(file).writerows(
            [("arch", "clean", "pgd_eps8", "fgsm_eps8"), *((*r, fgsm[r[0]]) for r in rows)]
        )
    return trained.archs


def groups(full: bool) -> dict[str, tuple[list[str], dict, dict]]:
    """Proxies that are scored together, with the sizes of their NAS-Bench-201 and DARTS networks."""
    costly, tiny = [name.partition(":")[0] for name in COSTLY], {"cells": 8, "channels": 16}
    return {
        "ours": (OURS, {}, tiny),
        "cheap": (
            [name for name in PROXIES.names() if name not in [*OURS, *costly, "smooth-compute"]],
            {},
            tiny,
        ),
        **(
            {"costly": (costly, {}, tiny)}
            if full
            else {"small": (COSTLY, {"cells": 1}, {"cells": 5, "channels": 8})}
        ),
    }


def seconds_alone(proxy: str, data) -> float:
    """On DARTS_V2 at 8 cells and 16 channels, with one thread."""
    return score_archs(["darts_v2"], [proxy], data=data, cells=8, channels=16).rows[0].seconds[proxy]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--workers", type=int)
    options.add_argument(
        "--full", action="store_true", help="every proxy at the published sizes and settings"
    )
    arguments = options.parse_args()
    tables, out = arguments.inputs / "tables", arguments.out / "proxies"
    archs = sampled(joined_table(tables, out / "nb201.csv"))
    common = {"data": load_data(arguments.inputs / "data/cifar10"), "workers": arguments.workers}
    rows, scores = {}, {}
    for group, (names, nb201, darts) in groups(arguments.full).items():
        large = correlate(
            out / "nb201.csv",
            "pgd_eps8,fgsm_eps8",
            names,
            sample=SAMPLE,
            out=out / f"nb201-{group}",
            **nb201,
            **common,
        )
        tiny = correlate(
            tables / "tiny_robustbench.csv", "pgd_eps8", names, out=out / f"tiny-{group}", **darts, **common
        )
        scores |= large.points["scores"]
        for name in names:
            first, second, third = large.proxies[name], large.targets["fgsm_eps8"][name], tiny.proxies[name]
            figures = [first.kendall, first.kendall_equal_size, first.kendall_given_clean, first.pick]
            figures += [second.kendall, third.kendall, third.pick]
            rows[name] = [f"`{name}`" + " †" * (group == "small"), *map(number, figures), first.failures]
    header = [
        "Proxy",
        "RobBench τ",
        "Equal size",
        "Given clean",
        "Pick",
        "201-R τ",
        "Tiny τ",
        "Pick",
        "Failed",
    ]
    order = sorted(rows, key=lambda name: -float(rows[name][1]))
    print_table([*header, "Seconds"], ([*rows[n], number(seconds_alone(n, common["data"]))] for n in order))

    suite = load_table(tables / "suite_zero_nb201_cifar10.csv")
    row_of = {arch: row for row, arch in enumerate(suite.archs)}
    both = [
        place for place, arch in enumerate(archs) if arch in row_of and scores["params"][place] is not None
    ][:100]
    theirs = [row_of[archs[place]] for place in both]
    agreements = [
        number(
            spearman(
                np.array([scores[ours][place] for place in both], dtype=float), suite.column(column)[theirs]
            )
        )
        for ours, column in SUITE_ZERO.items()
    ]
    print_table(["Networks", *SUITE_ZERO], [[len(both), *agreements]])


if __name__ == "__main__":
    main()
