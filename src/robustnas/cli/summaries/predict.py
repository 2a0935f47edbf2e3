"""What `predict` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result, aligned


def summary(result: Result) -> Iterator[str]:
    read = [each for each in result["predictions"] if not each["error"]]
    yield from aligned([[each["label"], f"{each['probability']:.1%}", each["path"]] for each in read])
    yield from (f"Not read: {each['error']}." for each in result["predictions"] if each["error"])
    yield from result["notes"]
