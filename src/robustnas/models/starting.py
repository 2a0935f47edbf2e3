"""Where a training starts: what users may give as ARCH and as --init, before any data is read."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from torch import nn

from robustnas.core.errors import UsageError, excerpt
from robustnas.models.adapter import Channels, Normalisation, normalisation_from, unwrapped
from robustnas.models.architectures import Arch, is_path, resolve_arch, size_of
from robustnas.models.checkpoints import Checkpoint
from robustnas.models.factories import Factory
from robustnas.models.hub import read_pretrained, repository_of
from robustnas.models.model import Model, card_of, read_model_file
from robustnas.networks.frozen import follows_graph
from robustnas.networks.graph import Shape
from robustnas.runs.folder import MODEL
from robustnas.spaces.saved import ModelCard, Origin

Anything = Arch | nn.Module
"""An architecture, `file.py:factory`, `hf:REPOSITORY`, a module, or an earlier result or its folder."""


@dataclass(frozen=True)
class StartingPoint:
    name: str
    """What results print as `arch`."""
    origin: Origin
    source: str | Factory | Model
    """The text of an architecture, the code that makes a module, or the module to copy."""
    size: tuple[int | None, int | None] = (None, None)
    """Cells and channels."""
    init: Checkpoint | None = None
    normalisation: Normalisation | None = None
    afresh: bool = False
    """Whether it names a trained model whose weights go unused."""
    warnings: list[str] = field(default_factory=list)

    @property
    def earlier(self) -> ModelCard | None:
        """The card of the weights that it starts from, if they were trained here."""
        if self.init is not None:
            return self.init.card
        return self.source.card if isinstance(self.source, Model) else None

    @property
    def pretrained(self) -> bool:
        return self.origin == "hub" or self.init is not None or self.earlier is not None

    @property
    def classes(self) -> list[str] | None:
        """Those of the starting weights, if they are known."""
        if self.init is not None:
            return self.earlier.classes if self.earlier else None
        return self.source.classes if isinstance(self.source, Model) else None

    @property
    def image_shape(self) -> Shape | None:
        """What the starting weights were trained on."""
        if self.earlier is not None:
            return self.earlier.skeleton.image_shape
        return self.source.image_shape if isinstance(self.source, Model) else None

    @property
    def cropped(self) -> bool:
        if self.earlier is not None:
            return self.earlier.cropped
        return isinstance(self.source, Model) and self.source.cropped


def starting_point(
    arch: Anything | None,
    init: Anything | None = None,
    *,
    cells: int | None = None,
    channels: int | None = None,
    mean: Channels = None,
    std: Channels = None,
) -> StartingPoint:
    """Without `arch`, the model is the one that `init` holds."""
    if arch is None and init is None:
        raise UsageError("Give an architecture or a model to train, or a finished run as --init.")
    weights, given = None if init is None else _weights(init), normalisation_from(mean, std)
    if arch is None and weights and weights.card is None and not isinstance(init, nn.Module):
        raise UsageError(
            f"{weights.name} holds weights alone. Also give their architecture or file.py:factory."
        )
    start = _model(init if arch is None else arch, given, continues=weights is not None)  # type: ignore[arg-type]
    if weights is not None:
        start = replace(start, init=weights, afresh=False)
    earlier = start.earlier
    if start.origin != "architecture":
        if cells is not None or channels is not None:
            raise UsageError(f"{start.name} has a size of its own. Leave out --cells and --channels.")
    else:
        own = start.size if earlier is None else _size_to_go_on(start, earlier)
        start = replace(
            start, size=(own[0] if cells is None else cells, own[1] if channels is None else channels)
        )
    if earlier is not None:
        if given is not None and given != (earlier.mean, earlier.std):
            raise UsageError("The starting weights have their own normalisation. Leave out --mean and --std.")
        given = (earlier.mean, earlier.std) if earlier.mean and earlier.std else None
    return replace(start, normalisation=given)


def takes_size(arch: Anything) -> bool:
    """Whether --cells and --channels can apply: outside models have a size of their own."""
    return not (isinstance(arch, nn.Module) or Factory.named(arch) or repository_of(arch))


def _size_to_go_on(start: StartingPoint, earlier: ModelCard) -> tuple[int | None, int | None]:
    if earlier.origin != "architecture":
        return start.size
    if resolve_arch(earlier.arch) != start.name:
        raise UsageError(
            f"The weights of --init are those of {excerpt(earlier.arch)}, not of {excerpt(start.name)}. "
            "Leave out the architecture, or give that one."
        )
    return earlier.skeleton.cells, earlier.skeleton.channels


def _weights(init: Anything) -> Checkpoint:
    if isinstance(init, nn.Module):
        return Checkpoint("the module given as init", unwrapped(init).state_dict(), card=card_of(init))
    path = init if isinstance(init, str | Path) else getattr(init, "model", None)
    if path is None:
        raise UsageError(f"A {type(init).__name__} has no trained weights. Give it as the architecture.")
    return Checkpoint.read(path)


def _model(arch: Anything, normalisation: Normalisation | None, continues: bool) -> StartingPoint:
    if isinstance(arch, nn.Module):
        return _from_module(arch)
    if factory := Factory.named(arch):
        return StartingPoint(str(arch), "factory", factory)
    if repository := repository_of(arch):
        model = read_pretrained(repository, normalisation, headless=True)
        return StartingPoint(f"hf:{repository}", "hub", model, warnings=model.warnings)
    network = getattr(arch, "network", None)
    if isinstance(network, nn.Module) and (card := card_of(network)) and card.origin != "architecture":
        return _from_module(network)
    if (path := _model_file(arch)) is None:
        return StartingPoint(text := resolve_arch(arch), "architecture", text, size_of(arch, None, None))
    card = Checkpoint.read(path).card
    if card is None:
        raise UsageError(f"{path} holds weights alone. Give their architecture, with this file as --init.")
    if card.origin == "architecture":
        text, size = resolve_arch(card.arch), (card.skeleton.cells, card.skeleton.channels)
        return StartingPoint(text, "architecture", text, size, afresh=True)
    if continues:
        return StartingPoint(card.arch, card.origin, read_model_file(path))
    if card.origin == "hub":
        return replace(_model(card.arch, normalisation, continues), afresh=True)
    raise UsageError(
        f"{path} was trained from {card.arch}, whose code it does not hold. To start afresh, give that "
        f"model itself. To go on from these weights, add --init {path.parent}."
    )


def _from_module(module: nn.Module) -> StartingPoint:
    card = card_of(module)
    if card is None:
        return StartingPoint(type(unwrapped(module)).__name__, "module", Model(module))
    if card.origin == "architecture" and follows_graph(module):
        return StartingPoint(text := resolve_arch(card.arch), "architecture", text, init=_weights(module))
    origin = "module" if card.origin == "architecture" else card.origin
    return StartingPoint(card.arch, origin, Model.of(module, card))


def _model_file(arch: Arch) -> Path | None:
    name = arch if isinstance(arch, str | Path) else getattr(arch, "model", None)
    if name is None:
        return None
    path = Path(name)
    if path.suffix.lower() in (".pt", ".pth", ".ckpt", ".bin", ".pt2", ".onnx", ".py"):
        raise UsageError(
            f"{path} alone cannot be trained. Give file.py:factory or an architecture, with any weights "
            "as --init, or the run folder that it was exported from."
        )
    if path.suffix.lower() == ".safetensors":
        return path
    return path / MODEL if is_path(path / MODEL) else None
