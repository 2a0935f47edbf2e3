"""The ZCP paper's B.7: does the proxy avoid an operation that has been spoilt with noise?"""

import numpy as np

import robustnas
from benchmarks.common import parser, print_table


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--workers", type=int)
    arguments, rows = options.parse_args(), []
    for space, operation in (("darts", "sep_conv_3x3"), ("darts:noisy=sep_conv_3x3", "noisy_sep_conv_3x3")):
        uses = []
        for seed in range(3):
            out = arguments.out / f"{operation}-{seed}"
            size = {
                "cells": 8,
                "channels": 16,
                "data": arguments.inputs / "data/cifar10",
                "workers": arguments.workers,
            }
            robustnas.search(out=out, space=space, proxy="zcp", budget=50, top=5, seed=seed, **size)
            uses.append(robustnas.analyze(out, top=5).cells["normal"][operation])
        tops = ", ".join(f"{use.top_mean:.1f}" for use in uses)
        rows.append([f"`{operation}`", tops, f"{np.mean([use.overall_mean for use in uses]):.1f}"])
    print_table(["Operation", "Edges a normal cell, top 5, by seed", "All candidates"], rows)


if __name__ == "__main__":
    main()
