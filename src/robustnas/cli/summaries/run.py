"""What `run` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result, evaluation_lines, network_lines


def summary(result: Result) -> Iterator[str]:
    yield from network_lines(result)
    yield from evaluation_lines(result["evaluation"])
    yield f"pgd-linf is PGD-20 at {255 * result['eps']:g}/255."
    if result["suite"]:
        yield from ["", *evaluation_lines(result["suite"])]
    yield from ["", f"Model   {result['model']}", f"Report  {result['report']}"]
