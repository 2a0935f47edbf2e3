"""How well a small, adversarially trained NAS-Bench-201 supernet ranks NAS-RobBench-201's networks."""

import numpy as np

import robustnas
from benchmarks.common import number, parser, print_table
from robustnas.reports.searches import read_search
from robustnas.runs.folder import RunFolder
from robustnas.spaces.catalogue import arch_key
from robustnas.tables.agreement import agreement
from robustnas.tables.loading import load_table


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--workers", type=int)
    arguments = options.parse_args()
    out, table = (
        arguments.out / "supernet-ranking",
        load_table(arguments.inputs / "tables/nasrobbench201_cifar10.csv"),
    )
    robustnas.search(
        out=out,
        space="nb201",
        evaluator="supernet",
        budget=50,
        attacks="pgd-linf:steps=7",
        recipe="supernet-adversarial:objective=fast:lr=0.05:batch_size=32:clip=5:shift=0:epochs=5",
        images=500,
        data=arguments.inputs / "data/cifar10",
        workers=arguments.workers,
    )
    published = dict(zip(map(arch_key, table.archs), table.column("pgd_eps8"), strict=True))
    found = sorted(read_search(RunFolder.read(out)).candidates, key=lambda outcome: outcome.arch)
    target, params = (
        np.array([published[arch_key(o.arch)] for o in found]),
        np.array([o.params for o in found], dtype=float),
    )
    rows = []
    for name, scores in (
        ("Supernet", np.array([outcome.merit for outcome in found])),
        ("Parameter count", params),
    ):
        result = agreement(scores, target, params, None, 0)
        rows.append(
            [name, len(found), number(result.kendall), " to ".join(map(number, result.kendall_interval))]
        )
    print_table(["Ranking", "n", "τ", "95% interval"], rows)


if __name__ == "__main__":
    main()
