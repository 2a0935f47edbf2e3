"""`predict`: classify image files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.commands import groups
from robustnas.commands.model_options import RUNS_CODE, ModelWithoutData
from robustnas.commands.options import command, option

if TYPE_CHECKING:
    from robustnas.models.spec import ModelLike
    from robustnas.pipelines.predict import PredictResult


class PredictOptions(ModelWithoutData, groups.Seed, groups.Machine):
    """Classify image files."""

    command, function = "predict", "predict"
    examples = ("runs/photos new/cat.jpg more-photos",)

    model: ModelLike = option(
        f"A run folder, a model file, an ONNX file, hf:REPOSITORY or file.py:factory. {RUNS_CODE}",
        kw_only=False,
        argument=True,
    )
    images: Sequence[str | Path] = option(
        "Image files, or folders of them.", kw_only=False, argument=True, kind=list[str], metavar="IMAGE..."
    )


@command(PredictOptions)
def predict(options: PredictOptions) -> PredictResult:
    """Classify image files, or all the images under folders, read as they were for training.

    Example:
        for each in robustnas.predict("runs/photos", ["new/cat.jpg", "more-photos"]).predictions:
            print(each.path, each.label, each.probability)
    """
    from robustnas.models.resolve import resolve
    from robustnas.pipelines.predict import classify_files

    given = [options.images] if isinstance(options.images, str | Path) else options.images
    with options.resources().here() as device:
        spec = options.spec(options.model, device=device)
        model = resolve(spec, device, image_shape=options.shape_for(spec))
        return classify_files(model, [Path(each) for each in given], options.seed, device)
