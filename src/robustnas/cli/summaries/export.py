"""What `export` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result


def summary(result: Result) -> Iterator[str]:
    yield f"Wrote {result['path']}. Its logits are within {result['max_difference']:.1g} of the model's."
    yield f"It takes float images in [0, 1], shaped N×{'×'.join(map(str, result['image_shape']))}."
