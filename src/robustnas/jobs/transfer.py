"""Black-box transfer attacks: the ZCP paper's Table 2."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustnas.attacks.suites import choose_attacks
from robustnas.core.errors import UsageError
from robustnas.core.seeds import digest
from robustnas.evaluation.streaming import first_images, weights_digest
from robustnas.evaluation.transfer import TransferResult as TransferResult
from robustnas.evaluation.transfer import transfer_counts, transfer_result
from robustnas.execution.resources import Resources
from robustnas.models.labels import labelling
from robustnas.models.sources import ModelSource, open_models
from robustnas.models.starting import takes_size
from robustnas.options.base import job
from robustnas.options.transfer import TransferOptions
from robustnas.runs.folder import open_run
from robustnas.runs.identity import UNKNOWN
from robustnas.runs.journal import Journal


@job(TransferOptions)
def transfer(options: TransferOptions) -> TransferResult:
    """Attack each model, and test every model on the result. The diagonal is the white-box accuracy.

    `weights` go in order to the models that have none inside. `mean`, `std` and `classes` are given once
    for all outside models, or once for each; or once for every model, with None for one that needs none.

    Example:
        >>> robustnas.transfer(["runs/first", my_module], "mi-linf", data="photos").accuracy
    """
    sources = _sources(options)
    ((name, attack),) = choose_attacks([options.attack], None, eps=options.eps, eps_must_act=True).items()
    labels = [source.label for source in sources]
    names = [label if labels.count(label) == 1 else f"{label}#{n}" for n, label in enumerate(labels, 1)]
    with Resources(options.device, options.workers).here() as device:
        models, dataset = open_models(
            sources,
            options.data,
            options.image_size,
            device,
            split=options.split,
            images=options.images,
            out=options.out,
        )
        if reason := attack.why_not_applicable(dataset.image_shape):
            raise UsageError(f"{name} is not applicable, since {reason}. Choose another.")
        attack.check_installed()
        labellings = [labelling(model, dataset) for model in models]
        splits = [first_images(each.split, options.images)[0] for each in labellings]
        warnings, notes = first_images(dataset.test, options.images)[1] + dataset.warnings, []
        for label, model, matched in zip(names, models, labellings, strict=True):
            warnings += [f"{label}: {text}" for text in (*model.warnings, *matched.warnings)]
            notes += [f"{label}: {text}" for text in (*model.notes, *matched.notes)]
        modules = [model.module for model in models]
        settings = {
            "models": [weights_digest(module) for module in modules],
            "images": splits[0].fingerprint(),
            "class_order": [digest(split.labels.tolist())[:16] for split in splits],
            "attack": [name, attack],
        }
        basis = digest([model.code for model in models], settings["class_order"])[:16]
        identity, unrecorded = options.identity(settings), {"class_order": UNKNOWN}
        with open_run(options.out, "transfer", identity, old_defaults=unrecorded) as folder:
            journal = Journal(folder.path)
            counts = transfer_counts(modules, splits, attack, device, options.seed, journal, basis)
            result = transfer_result(names, name, attack, counts, splits[0])
            result = replace(result, warnings=[*result.warnings, *warnings], notes=notes)
            folder.save_result(result)
    return result


def _sources(options: TransferOptions) -> list[ModelSource]:
    if isinstance(options.models, str) or not isinstance(options.models, Sequence) or len(options.models) < 2:
        raise UsageError("A transfer needs two or more models.")
    sources = [ModelSource(model) for model in options.models]
    bare = [index for index, source in enumerate(sources) if source.needs_weights]
    outside = bare or [index for index, source in enumerate(sources) if _is_outside(source)]
    sized = [index for index in bare if takes_size(sources[index].name)]
    if not sized and (options.cells is not None or options.channels is not None):
        raise UsageError("These models have sizes of their own. Leave out --cells and --channels.")
    for index in sized:
        sources[index] = replace(sources[index], cells=options.cells, channels=options.channels)
    _share_out(sources, "weights", options.weights, bare)
    for option in ("mean", "std", "classes"):
        _share_out(sources, option, getattr(options, option), outside)
    return sources


def _is_outside(source: ModelSource) -> bool:
    file = source.file()
    return file is None or file.suffix.lower() == ".pt2"


def _share_out(sources: list[ModelSource], option: str, values: Any, takers: list[int]) -> None:
    """Give `option` to the sources at `takers`, or to every one if there is a value for each."""
    values = [values] if isinstance(values, str | Path) else list(values or ())
    if len(values) == len(sources):
        takers = list(range(len(sources)))
    elif len(values) == 1 and option != "weights" and takers:
        values *= len(takers)
    if values and len(values) != len(takers):
        raise UsageError(f"--{option} is given {len(values)} times, but {len(takers)} of the models take it.")
    for index, value in zip(takers, values, strict=False):
        change: dict[str, Any] = {option: None if value == "-" else value}
        sources[index] = replace(sources[index], **change)
