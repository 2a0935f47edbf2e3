"""Every proxy on the three benchmarks, and our values beside NAS-Bench-Suite-Zero's."""

import csv

import numpy as np

from benchmarks.common import parser, print_table
from robustnas.core.seeds import derive_seed, digest
from robustnas.jobs.correlate import correlate
from robustnas.proxies.base import PROXIES
from robustnas.tables.agreement import spearman
from robustnas.tables.loading import load_table

SAMPLE = 300
# Smaller than the references' settings, to fit the table in an hour of one core.
REDUCED = {"zen": ":repeats=2", "swap": ":repeats=2", "grasp": ":batch=16", "az-nas": ":batch=16"}
OURS = ["default", "path-capacity"]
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


def figure(value) -> str:
    return "undefined" if value is None else f"{value:.2f}"


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--workers", type=int)
    arguments = options.parse_args()
    tables, out = arguments.inputs / "tables", arguments.out / "proxies"
    archs = sampled(joined_table(tables, out / "nb201.csv"))
    common = {"data": arguments.inputs / "data/cifar10", "workers": arguments.workers}
    published = [name + REDUCED.get(name, "") for name in PROXIES.names() if name not in OURS]
    rows, scores = {}, {}
    for group, names in (("published", published), ("ours", OURS)):
        large = correlate(
            out / "nb201.csv",
            "pgd_eps8,fgsm_eps8",
            names,
            sample=SAMPLE,
            out=out / f"nb201-{group}",
            **common,
        )
        tiny = correlate(
            tables / "tiny_robustbench.csv",
            "pgd_eps8",
            names,
            cells=8,
            channels=16,
            out=out / f"tiny-{group}",
            **common,
        )
        scores |= large.points["scores"]
        for name in names:
            first, second, third = large.proxies[name], large.targets["fgsm_eps8"][name], tiny.proxies[name]
            figures = (
                first.kendall,
                first.kendall_equal_size,
                first.kendall_given_clean,
                first.pick,
                second.kendall,
            )
            rows[name] = [*map(figure, (*figures, third.kendall, third.pick, first.seconds)), first.failures]
    header = [
        "Proxy",
        "RobBench τ",
        "Equal size",
        "Given clean",
        "Pick",
        "201-R τ",
        "Tiny τ",
        "Pick",
        "Seconds",
        "Failed",
    ]
    print_table(
        header,
        [[f"`{name}`", *row] for name, row in sorted(rows.items(), key=lambda item: -float(item[1][0]))],
    )

    suite = load_table(tables / "suite_zero_nb201_cifar10.csv")
    row_of = {arch: row for row, arch in enumerate(suite.archs)}
    both = [
        place for place, arch in enumerate(archs) if arch in row_of and scores["params"][place] is not None
    ][:100]
    theirs = [row_of[archs[place]] for place in both]
    agreements = [
        figure(
            spearman(
                np.array([scores[ours][place] for place in both], dtype=float), suite.column(column)[theirs]
            )
        )
        for ours, column in SUITE_ZERO.items()
    ]
    print_table(["Networks", *SUITE_ZERO], [[len(both), *agreements]])


if __name__ == "__main__":
    main()
