"""What `train` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result
from robustnas.reports.terminal import evaluation_lines, network_lines, wrapped


def summary(result: Result) -> Iterator[str]:
    yield from network_lines(result)
    yield from wrapped(result["notes"])
    yield from evaluation_lines(result["evaluation"])
    yield f"\nEpoch {result['best_epoch']} of {len(result['epochs'])} is saved as {result['model']}"
