"""Black-box transfer attacks: the ZCP paper's Table 2."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from robustnas.attacks.base import Attack
from robustnas.core.errors import UsageError
from robustnas.core.notices import attributed_to
from robustnas.core.seeds import digest
from robustnas.data.dataset import Dataset
from robustnas.evaluation.streaming import weights_digest
from robustnas.evaluation.transfer import TransferResult, transfer_counts, transfer_result
from robustnas.models.labels import labelling
from robustnas.models.resolve import resolve
from robustnas.models.spec import ModelSpec
from robustnas.runs.journal import Journal
from robustnas.runs.output import Output


def transfer_between(
    specs: Sequence[ModelSpec],
    dataset: Dataset,
    attack_name: str,
    attack: Attack,
    images: int | None,
    seed: int,
    device: torch.device,
    output: Output,
) -> TransferResult:
    if reason := attack.why_not_applicable(dataset.image_shape):
        raise UsageError(f"{attack_name} is not applicable, since {reason}. Choose another.")
    attack.check_installed()
    given = [spec.name for spec in specs]
    names = [name if given.count(name) == 1 else f"{name}#{n}" for n, name in enumerate(given, start=1)]
    models, splits, limited = [], [], replace(dataset, test=dataset.test.limited(images))
    for name, spec in zip(names, specs, strict=True):
        with attributed_to(name):
            models.append(resolve(spec, device, data=dataset))
            splits.append(labelling(models[-1], limited)[0])
    modules = [model.module for model in models]
    settings = {
        "models": [weights_digest(module) for module in modules],
        "images": splits[0].fingerprint(),
        "class_order": [digest(split.labels.tolist())[:16] for split in splits],
        "attack": [attack_name, attack],
    }
    basis = digest([model.code for model in models], settings["class_order"])[:16]
    with output.open("transfer", settings) as folder:
        counts = transfer_counts(modules, splits, attack, device, seed, Journal(folder.path), basis)
        return folder.save_result(transfer_result(names, attack_name, attack, counts, splits[0]))
