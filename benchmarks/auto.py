"""`robustnas run` beside the yardstick, a fixed ResNet in plain PyTorch, at the same limit on size.

Every cell is a process of its own, timed from outside. Finished cells are kept, so a repeat resumes.
Robust accuracy is the lower of PGD-20 and CW-20 at 8/255.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.common import hardware, parser, print_table

RUN = ["-m", "robustnas", "run", "--json", "--data"]
YARDSTICK = ["-m", "benchmarks.yardstick"]
ARMS = {
    "yardstick-20": ("Yardstick, 20 s", YARDSTICK, ["--seconds", "20"]),
    "yardstick-120": ("Yardstick, 120 s", YARDSTICK, ["--seconds", "120"]),
    "fixed": ("`run`", RUN, []),
    "minutes": ("`run --minutes 2`", RUN, ["--minutes", "2"]),
    "no-race": ("`run --minutes 2 --budget 1`", RUN, ["--minutes", "2", "--budget", "1"]),
}


def measure(arm, data, seed, options):
    home = options.out / "auto" / f"{Path(data).name}-{arm}-{seed}"
    record = home.with_suffix(".json")
    if not record.exists():
        _, program, flags = ARMS[arm]
        command = [sys.executable, *program, data, *flags, "--seed", str(seed), "--max-params", "64000"]
        if program is RUN:
            shutil.rmtree(home, ignore_errors=True)  # a resumed run would seem quick
            command += ["--out", str(home)]
        threads = {"OMP_NUM_THREADS": str(options.threads)} if options.threads else {}
        started = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | threads)
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(json.loads(done.stdout) | {"wall": time.perf_counter() - started}))
    return json.loads(record.read_text())


def spread(values):
    deviation = f" ± {100 * statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return f"{100 * statistics.mean(values):.1f}{deviation}"


def row(data, arm, results):
    accuracies = [result["accuracy"] for result in results]
    walls = [result["wall"] for result in results]
    return [
        f"`{Path(data).name}`",
        ARMS[arm][0],
        spread([each["clean"] for each in accuracies]),
        spread([min(each["pgd-linf"], each["cw-linf"]) for each in accuracies]),
        f"{statistics.mean(result['images_seen'] for result in results):,.0f}",
        f"{min(walls):.0f} to {max(walls):.0f}",
    ]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--data", nargs="+", help="by default fashion-mini, cifar10 and signs")
    arguments.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    arguments.add_argument("--seeds", type=int, default=3)
    arguments.add_argument("--first-seed", type=int, default=0)
    arguments.add_argument("--threads", type=int, help="for each cell; by default, all")
    arguments.add_argument("--parallel", type=int, default=1, help="cells at once")
    options = arguments.parse_args()
    sets = options.data or ["fashion-mini", *(str(options.inputs / "data" / n) for n in ("cifar10", "signs"))]
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    cells = [(arm, data, seed) for seed in seeds for data in sets for arm in options.arms]
    with ThreadPoolExecutor(options.parallel) as pool:
        results = dict(zip(cells, pool.map(lambda cell: measure(*cell, options), cells), strict=True))
    print(f"{hardware()}. Means of {options.seeds} seeds, ± their standard deviation.")
    print_table(
        ["Data", "Command", "Clean", "Robust", "Images trained on", "Wall seconds"],
        [
            row(data, arm, [results[arm, data, seed] for seed in seeds])
            for data in sets
            for arm in options.arms
        ],
    )


if __name__ == "__main__":
    main()
