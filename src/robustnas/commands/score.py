"""`score`: proxy scores of architectures."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from robustnas.commands import groups
from robustnas.commands.options import command, option
from robustnas.core.errors import UsageError, format_list

if TYPE_CHECKING:
    from robustnas.core.registry import Spec
    from robustnas.models.spec import ModelLike
    from robustnas.pipelines.score import ScoreResult


class ScoreOptions(groups.DataSource, groups.NetworkSize, groups.OutputFolder, groups.Seed, groups.Cluster):
    """Score architectures by training-free proxies."""

    command, function = "score", "score_archs"
    examples = ("darts_v2 resnet18 --proxy zcp,naswot", "--archs candidates.txt --out runs/scores")

    archs: Sequence[str | Path | ModelLike] | None = option(
        "Architectures' texts, published names, search folders or file.py:factory, which is run as code.",
        default=None,
        kw_only=False,
        argument=True,
        kind=list[str],
        metavar="[ARCH]...",
        resume="resolved",
    )
    proxy: Spec | Sequence[Spec] = option(
        groups.PROXIES_HELP, default="default", kw_only=False, resume="resolved"
    )
    file: str | Path | None = option(
        "One ARCH per line, or a table with an arch column.",
        default=None,
        flag="--archs",
        metavar="FILE",
        resume="resolved",
    )


@command(ScoreOptions)
def score_archs(options: ScoreOptions) -> ScoreResult:
    """Score several untrained networks on the same training images. This is the `score` command.

    An item of `archs` may also be `file.py:factory` or a module, which is left as it was. A repeat with the
    same `out` may name more proxies, and computes only those.

    Returns:
        A row for each of `archs` and then of `file`, in order, with its size and its scores.

    Example:
        >>> result = robustnas.score_archs(["darts_v2", "advrush"], "zcp,naswot", cells=5, channels=8)
        >>> result.rows[0].scores["zcp"]
    """
    from torch import nn

    from robustnas.core.notices import warn
    from robustnas.models.architectures import resolve_arch
    from robustnas.models.spec import ModelSpec, is_code
    from robustnas.pipelines.score import score_models
    from robustnas.proxies.base import PROXIES
    from robustnas.spaces.base import Skeleton
    from robustnas.spaces.catalogue import check_sizes
    from robustnas.tables.loading import read_arch_list

    if isinstance(options.archs, str | Path | nn.Module):
        raise UsageError("Give the architectures as a list, even if there is only one.")
    given = options.archs or ()
    specs = [ModelSpec.to_train(each) if is_code(each) else ModelSpec.architecture(each) for each in given]  # type: ignore[arg-type]
    specs += [
        ModelSpec(text, text)
        for text in (read_arch_list(Path(options.file), resolve_arch) if options.file else ())
    ]
    if not specs:
        raise UsageError("Give at least one architecture, or a file of them with --archs.")
    proxies, resources, output = PROXIES.several(options.proxy), options.resources(), options.output()
    dataset = options.dataset(output, splits=["train"])
    skeleton = Skeleton(len(dataset.classes), dataset.image_shape, *options.size())
    if options.size() != (None, None):
        archs = [spec.name for spec in specs if isinstance(spec.source, str) and not spec.is_pretrained]
        if others := format_list(spec.name for spec in specs if spec.name not in archs):
            if not archs:
                raise UsageError(f"{others} has a size of its own. Leave out --cells and --channels.")
            warn(f"--cells and --channels do not change {others}.")
        if output.is_new:
            check_sizes(archs, *options.size(), dataset.image_shape)
    return score_models(specs, proxies, dataset, skeleton, options.seed, output, resources)
