"""How well every proxy, short trials and early epochs rank the held-out half of `residual-bench`.

Each τ is taken within a band of size, and the two bands' are averaged.
"""

import csv

import numpy as np

from benchmarks.common import parser, print_table
from benchmarks.residual_table import BANDS, EPOCHS, IMAGES, SIDE, TRIAL_IMAGES, measure
from robustnas import score_archs
from robustnas.core.devices import torch_threads
from robustnas.data.loading import load_data
from robustnas.pipelines.auto.shapes import first_choice
from robustnas.proxies.base import PROXIES
from robustnas.spaces.base import Skeleton
from robustnas.spaces.catalogue import cost_of
from robustnas.tables.agreement import Values, kendall
from robustnas.tables.loading import BUNDLED

SAME_AS_ANOTHER = ("default", "log-params")
Rows = list[dict[str, str]]


def column(rows: Rows, name: str) -> Values:
    return np.array([float(row.get(name) or "nan") for row in rows])


def tau_in_bands(scores: Values, target: Values, bands: Values) -> str:
    """With a 95% bootstrap interval over rows. Rows whose score is NaN were not measured."""
    groups = [np.flatnonzero((bands == band) & ~np.isnan(scores)) for band in BANDS]
    if not all(map(len, groups)):
        return ""

    def mean_tau(chosen: list[np.ndarray]) -> float:
        return float(np.mean([kendall(scores[rows], target[rows]) or 0 for rows in chosen]))

    rng = np.random.default_rng(0)
    resampled = [mean_tau([rng.choice(rows, len(rows)) for rows in groups]) for _ in range(300)]
    low, high = np.percentile(resampled, [2.5, 97.5])
    return f"{mean_tau(groups):.2f} ({low:.2f} to {high:.2f})"


def mean_pick(scores: Values, target: Values, bands: Values) -> str:
    if np.isnan(scores).any():
        return ""
    return f"{np.mean([target[bands == band][scores[bands == band].argmax()] for band in BANDS]):.1f}"


def trained_rankings(rows: Rows, name: str) -> dict[str, Values]:
    """What is known after some training, on validation images, and after another whole training."""
    rankings = {"A second seed: the ceiling": column(rows, f"{name}again_robust")}
    stages = {"trial": f"A trial of {TRIAL_IMAGES / IMAGES:.0%}", "epoch1": f"Epoch 1 of {EPOCHS}"}
    for stage, label in stages.items():
        loss, clean, robust = (
            column(rows, f"{name}val_{stage}_{key}") for key in ("loss", "clean", "robust")
        )
        rankings |= {f"{label}: training loss": -loss, f"{label}: robust": robust}
        rankings[f"{label}: clean + robust"] = clean + robust
    return rankings


def proxy_rankings(rows: Rows, name: str, data: str, arguments) -> dict[str, Values]:
    proxies = [proxy for proxy in PROXIES.names() if proxy not in SAME_AS_ANOTHER]
    scored = score_archs(
        [row["arch"] for row in rows],
        proxies,
        data=load_data(data, image_size=SIDE),
        workers=arguments.workers,
        out=arguments.out / "residual-proxies" / name,
    ).rows
    values = {proxy: np.array([row.scores[proxy] for row in scored], dtype=float) for proxy in proxies}
    return {f"`{proxy}`": np.nan_to_num(each, nan=-np.inf) for proxy, each in values.items()}


def usual_shape(band: int) -> str:
    """The network that `auto` trains at this size."""

    def fits(network) -> bool:
        return cost_of(str(network), Skeleton()).params <= band

    shape = Skeleton().image_shape
    return str(first_choice(band, shape, fits).widest(shape, fits))


def print_usual_shapes(rows: Rows, sets: dict[str, str]) -> None:
    lines = []
    for name, data in sets.items():
        for band in BANDS:
            with torch_threads(1):
                own = float(measure(usual_shape(band), name, data, 0)[f"{name}_robust"])
            others = column([row for row in rows if int(row["band"]) == band], f"{name}_robust")
            figures = (f"{value:.1f}" for value in (own, others.max(), np.median(others)))
            lines.append([name, f"{band:,}", *figures, f"{(others > own).sum()} of {len(others)}"])
    print_table(["Data", "Band", "`auto`'s shape", "Best", "Median", "Networks above it"], lines)


def main() -> None:
    options = parser(__doc__)
    options.add_argument(
        "--data", nargs="+", required=True, help="NAME=DATA, as for benchmarks.residual_table"
    )
    options.add_argument("--workers", type=int)
    arguments = options.parse_args()
    sets = dict(each.split("=", 1) for each in arguments.data)
    everything = list(csv.DictReader(BUNDLED["residual-bench"].read_text(encoding="utf-8").splitlines()))
    rows = [row for row in everything if row["half"] == "held-out"]
    bands, lines = column(rows, "band"), {}
    for name, data in sets.items():
        target = column(rows, f"{name}_robust")
        for label, scores in (
            trained_rankings(rows, name) | proxy_rankings(rows, name, data, arguments)
        ).items():
            figures = [tau_in_bands(scores, target, bands), mean_pick(scores, target, bands)]
            lines.setdefault(label, []).extend(figures)
    header = ["Ranking", *(title for name in sets for title in (f"τ, `{name}`", "Pick"))]
    order = sorted(lines, key=lambda label: -float(lines[label][0].split()[0]))
    print_table(header, ([label, *lines[label]] for label in order))
    print_usual_shapes(everything, sets)


if __name__ == "__main__":
    main()
