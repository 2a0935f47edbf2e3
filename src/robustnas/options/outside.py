"""The options that describe a model which was made elsewhere."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from robustnas.options import groups
from robustnas.options.base import Options, option

RUNS_CODE = "A .pt2 file is code, like a factory file: give only those that you trust."


class Normalisation(Options):
    mean: str | Sequence[float] | None = option(
        "The mean that the model expects taken off, such as 0.49,0.48,0.45.",
        default=None,
        resume="resolved",
        panel=groups.FOREIGN,
    )
    std: str | Sequence[float] | None = option(
        "The deviation to divide by, such as 0.25,0.24,0.26.",
        default=None,
        resume="resolved",
        panel=groups.FOREIGN,
    )


class OutsideModel(Normalisation):
    weights: str | Path | None = option(
        "A state dict or a checkpoint. FILE:KEY chooses among several sets of weights.",
        default=None,
        resume="resolved",
        metavar="FILE",
        panel=groups.FOREIGN,
    )
    classes: str | Path | Sequence[str] | Mapping[str, int] | None = option(
        "The class of each output, in order: a file with one name a line, or JSON.",
        default=None,
        resume="resolved",
        metavar="FILE",
        panel=groups.FOREIGN,
    )


class ModelWithoutData(OutsideModel):
    image_shape: str | Sequence[int] | None = option(
        "Channels, height and width, such as 3x224x224.",
        default=None,
        shown_default="the model's own",
        metavar="CxHxW",
        panel=groups.FOREIGN,
    )
