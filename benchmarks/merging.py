"""How well a merged score ranks NAS-Bench-201-R, when 20 networks decide what is merged."""

import numpy as np

from benchmarks.common import parser, print_table
from robustnas.strategies.merging import merge_evaluations
from robustnas.tables.agreement import kendall, nearly_constant
from robustnas.tables.loading import load_table

SAMPLE, SEEDS = 20, 30


def main() -> None:
    table = load_table(parser(__doc__).parse_args().inputs / "tables/nb201r_cifar10.csv")
    names = [name for name in table.names if not nearly_constant(table.column(name))]
    values, rows = np.column_stack([table.column(name) for name in names]), []
    for label, fitted in (("Fitted", True), ("Eq. 15", False)):
        kept, taus = [], []
        for seed in range(SEEDS):
            sample, rest = np.split(np.random.default_rng(seed).permutation(values), [SAMPLE])
            weights = merge_evaluations(names, sample, fitted=fitted).weights()
            kept.append(len(weights))
            taus.append(
                kendall(sum(w * rest[:, names.index(name)] for name, w in weights), rest.mean(axis=1))
            )
        rows.append(
            [
                label,
                f"{np.mean(kept):.1f} of {len(names)}",
                max(kept),
                f"{np.mean(taus):.2f}",
                f"{min(taus):.2f}",
            ]
        )
    print_table(["Coefficients", "Evaluations kept", "At most", "Mean τ", "Lowest τ"], rows)


if __name__ == "__main__":
    main()
