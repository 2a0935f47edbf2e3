"""The `path-capacity` proxy on the rows that chose its constants, and on those that played no part."""

import numpy as np

from benchmarks.common import number, parser, print_table
from benchmarks.proxy_table import held_out, sampled
from robustnas import score_archs
from robustnas.tables.agreement import agreement
from robustnas.tables.loading import load_table

TABLES = (
    ("NAS-RobBench-201", "nasrobbench201_cifar10.csv", "pgd_eps8", {}),
    ("Tiny-RobustBench", "tiny_robustbench.csv", "pgd_eps8", {"cells": 8, "channels": 16}),
    ("NAS-Bench-201-R", "nb201r_cifar10.csv", "fgsm_eps8", {}),
)


def main() -> None:
    inputs, lines = parser(__doc__).parse_args().inputs, []
    for title, file, target, size in TABLES:
        table = load_table(inputs / "tables" / file)
        rows = score_archs(table.archs, "path-capacity", data=inputs / "data/cifar10", **size).rows
        reported = set() if size else set(sampled(table.archs))
        unseen = np.array([held_out(arch) or arch in reported for arch in table.archs])
        params, values = np.array([row.params for row in rows], dtype=float), table.column(target)
        for part, chosen in (("development", ~unseen), ("held out", unseen)):
            scores = np.array([row.scores["path-capacity"] for row in rows], dtype=float)[chosen]
            ours, size_alone = (
                agreement(np.nan_to_num(each, nan=-np.inf), values[chosen], params[chosen], None, 0)
                for each in (scores, params[chosen])
            )
            low, high = ours.kendall_interval
            figures = ours.kendall_equal_size, size_alone.kendall, ours.pick, values[chosen].max()
            lines.append(
                [
                    title,
                    part,
                    chosen.sum(),
                    f"{ours.kendall:.2f} ({low:.2f} to {high:.2f})",
                    *map(number, figures),
                ]
            )
    print_table(["Benchmark", "Rows", "n", "τ", "Equal size", "Parameter count's τ", "Pick", "Best"], lines)


if __name__ == "__main__":
    main()
