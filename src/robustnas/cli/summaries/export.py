"""What `export` prints."""

from collections.abc import Iterator

from robustnas.cli.output import Result
from robustnas.reports.table import Cell, Column, Table, counts, estimate, percentages
from robustnas.reports.terminal import table_lines, wrapped


def summary(result: Result) -> Iterator[str]:
    size, threads = result["size_bytes"], result["threads"]
    yield f"Wrote {result['path']}: {size / 1e6:,.2f} MB ({size:,} bytes)."
    yield f"It takes float images in [0, 1], shaped N×{'×'.join(map(str, result['image_shape']))}."
    subject = "Before quantisation, its" if result["int8"] else "Its"
    yield f"{subject} logits are within {result['max_difference']:.1g} of the model's."
    if result["latency_ms"] is not None:
        converted = "" if result["path"].lower().endswith(".onnx") else ", once converted to ONNX"
        cores = "one thread" if threads == 1 else f"{threads} threads"
        yield f"Latency in onnxruntime{converted}: {result['latency_ms']:.3g} ms an image, on {cores}."
    if result["int8"]:
        yield from ("", *table_lines(_quantisation_table(result["int8"])))
    yield from wrapped(result["notes"])


def _quantisation_table(figures: Result) -> Table:
    attacks, rows = list(figures["before"]["accuracy"]), list[list[Cell]]()
    for name, file in (("float", figures["before"]), ("int8", figures["after"])):
        accuracies = [estimate(file["accuracy"][attack], file["intervals"][attack]) for attack in attacks]
        rows.append([name, file["size_bytes"], file["latency_ms"], *accuracies])
    notes = [
        f"Quantised with {figures['calibration_images']:,} training images, and measured on "
        f"{figures['images']:,} test images, with 95% intervals. PGD-20 at {figures['radius']} was made on "
        "the source model, so for the int8 file it is an upper bound. `robustnas evaluate` adds Square."
    ]
    columns = [Column("File"), counts("Bytes"), Column("Latency (ms)", ".3g"), *map(percentages, attacks)]
    return Table(columns, rows, notes)
