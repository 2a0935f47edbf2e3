import torch

from benchmarks import speed
from benchmarks.common import hardware, parser, print_table
from benchmarks.speed import attacking, growth, scoring, training
from benchmarks.speed.meters import Bench, matmul_rate
from robustnas.core.devices import choose_device
from robustnas.data.loading import load_data

PARTS = {
    "zcp-small": scoring.small,
    "zcp-search": scoring.paper_search,
    "kernels": scoring.kernels,
    "suite": attacking.suite,
    "pgd": attacking.against_torchattacks,
    "training": training.pgd_step,
    "help": growth.help_time,
    "candidates": growth.candidates,
    "folder": growth.folder,
}

options = parser(speed.__doc__)
options.add_argument("parts", nargs="*", default=list(PARTS), help=f"any of {', '.join(PARTS)}")
options.add_argument("--device")
options.add_argument("--full", action="store_true", help="score all 214 networks, with the baseline too")
arguments = options.parse_args()
device = choose_device(arguments.device)
data = load_data(arguments.inputs / "data/cifar10")
bench = Bench(arguments.inputs, data, device, arguments.full, matmul_rate(device))
accelerator = f", {torch.cuda.get_device_name(device)}" if device.type == "cuda" else ""
print(f"{hardware()}{accelerator}; matrix product {bench.matmul_rate / 1e9:.0f} GFLOP/s")
print_table(
    ["Work", "Baseline", "Ours", "Ratio", "Notes"],
    (row for name in arguments.parts for row in PARTS[name](bench)),
)
