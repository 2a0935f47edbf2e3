"""Chooses what is shown of each kind of result, with or without its run folder."""

from dataclasses import dataclass, field, replace

from robustnas.core.errors import UsageError
from robustnas.networks.weights import read_tensor_file
from robustnas.reports.accuracy import accuracy_headlines, accuracy_section
from robustnas.reports.candidates import candidate_table, operation_figures, operation_table, search_sections
from robustnas.reports.classes import class_sections
from robustnas.reports.comparison import comparison_sections
from robustnas.reports.diagrams import diagrams_of
from robustnas.reports.merging import merging_sections
from robustnas.reports.proxies import correlation_sections, score_table
from robustnas.reports.run import baseline_sections, choice_sections, latency_headline
from robustnas.reports.searches import read_search
from robustnas.reports.section import Headline, Result, Section
from robustnas.reports.training import training_sections
from robustnas.reports.transfer import transfer_table
from robustnas.runs.folder import CHECKPOINT, EXAMPLES, RunFolder
from robustnas.spaces.base import Skeleton


@dataclass(frozen=True)
class Contents:
    kind: str
    """The command that made the result."""
    result: Result = field(default_factory=dict)
    """Empty if the command has not finished."""
    folder: RunFolder | None = None
    """It adds what a result lacks: journals, checkpoints and example images."""

    @classmethod
    def of(cls, folder: RunFolder) -> "Contents":
        return cls(folder.kind, folder.result() or {}, folder)

    @property
    def evaluation(self) -> Result:
        return self.result if self.kind == "evaluate" else self.result.get("evaluation") or {}

    @property
    def warnings(self) -> list[str]:
        if not self.result:
            return ["This run has not finished. Repeat its command to resume it."]
        return list(self.result.get("warnings") or ())

    def stage(self, kind: str) -> "Contents | None":
        """The search or the training: this result itself, or a part of a `run`."""
        if self.kind == kind:
            return self
        if self.folder and (stage := self.folder.stage(kind)):
            return Contents.of(stage)
        return Contents(kind, self.result[kind]) if isinstance(self.result.get(kind), dict) else None

    def headlines(self) -> list[Headline]:
        result = self.result
        headlines = accuracy_headlines(self.evaluation) if self.evaluation else []
        if result.get("params") is not None:
            macs = f"{result['macs']:,} multiply-accumulates" if result.get("macs") else ""
            headlines.append(Headline("Parameters", f"{result['params']:,}", macs))
        if self.kind == "search" and result:
            headlines.append(Headline("Best score", f"{result['best']['score']:.5g}"))
            headlines.append(Headline("Its parameters", f"{result['best']['params']:,}"))
            headlines.append(Headline("Candidates", f"{result['evaluations']:,}"))
        if result.get("latency"):
            headlines.append(latency_headline(result["latency"]))
        return headlines

    def sections(self) -> list[Section]:
        return [
            *self._measured(),
            *choice_sections(self.result),
            *self._architecture(),
            *self._search(),
            *self._training(),
            *self._tabular(),
        ]

    def _measured(self) -> list[Section]:
        sections = []
        if self.evaluation:
            sections.append(
                accuracy_section("Accuracy under attack", self.evaluation, self.result.get("curve"))
            )
            sections += baseline_sections(self.result) + class_sections(
                self.evaluation, self.result.get("class_counts") if self.kind == "run" else None
            )
        if isinstance(suite := self.result.get("suite"), dict):
            sections.append(accuracy_section("The suite", suite))
        if self.folder and (self.folder.path / EXAMPLES).exists():
            text = "Each image has the class that the model names for it. A cross marks a wrong one."
            sections.append(Section("Examples", [text], picture=(self.folder.path / EXAMPLES).read_bytes()))
        return sections

    def _architecture(self) -> list[Section]:
        arch = self.result.get("arch") or self.result.get("best", {}).get("arch")
        if not arch:
            return []
        try:
            figures = diagrams_of(arch, Skeleton(**self.result.get("skeleton") or {}))
        except UsageError:  # someone else's model, or a plug-in's that is not loaded now
            figures = {}
        has_cells = any(name.startswith("cell-") for name in figures)
        text = ["Each numbered node sums the arrows that reach it."] if has_cells else []
        return [Section("Architecture", text, figures=figures, code=arch)]

    def _search(self) -> list[Section]:
        sections = []
        if not self.result.get("plan") and (search := self.stage("search")):  # a plan shows its own race
            record = read_search(search.folder) if search.folder else None
            settings = search.folder.settings if search.folder else None
            sections += search_sections(search.result, record, settings) + merging_sections(search.result)
        if rounds := self.result.get("refinement"):
            tables = [candidate_table(ranking, f"Round {n}") for n, ranking in enumerate(rounds, start=1)]
            text = "The score is robust validation accuracy after a short training. The better half goes on."
            sections.append(Section("Refinement", [text], tables))
        return sections

    def history(self) -> Result:
        """The training's epochs, also while it is unfinished."""
        training = self.stage("train")
        if training is None:
            return {}
        if not training.result and training.folder and (training.folder.path / CHECKPOINT).exists():
            stored: Result = read_tensor_file(training.folder.path / CHECKPOINT, "checkpoint")[1]["history"]
            return stored
        return training.result

    def _training(self) -> list[Section]:
        training = self.stage("train")
        recipe = training.folder.settings.get("recipe") if training and training.folder else None
        return training_sections(self.history(), recipe)

    def _tabular(self) -> list[Section]:
        result = self.result
        match self.kind if result else None:
            case "compare":
                return comparison_sections(result)
            case "correlate":
                return correlation_sections(result)
            case "transfer":
                return [Section("Transfer", tables=[transfer_table(result)])]
            case "score":
                text = "A proxy scores an untrained network, and higher is better."
                return [Section("Scores", [text], [score_table(result["rows"])])]
            case "analyze":
                tables = [
                    replace(operation_table(uses), title=f"The {kind} cell")
                    for kind, uses in result["cells"].items()
                ]
                text = f"The top {result['top']:,} of {result['candidates']:,} candidates, beside them all."
                return [
                    Section("Operations", [text], tables, operation_figures(result["cells"], result["top"]))
                ]
        return []
