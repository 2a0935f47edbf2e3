"""What `run` prints."""

import shlex
from collections.abc import Iterator

from robustnas.cli.output import Result
from robustnas.reports.terminal import run_lines


def summary(result: Result) -> Iterator[str]:
    yield from run_lines(result)
    yield f"pgd-linf is PGD-20 at {255 * result['eps']:g}/255."
    yield from ["", f"Model   {result['model']}", f"Report  {result['report']}"]
    yield f"Next    robustnas export {shlex.quote(result['out'])} --out model.onnx"
