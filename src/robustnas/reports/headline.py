"""The figures that lead every result. The first is the robust accuracy."""

from robustnas.core.statistics import wilson_interval
from robustnas.reports.attack_names import is_adversarial, radii_of
from robustnas.reports.section import Headline, Json, counted
from robustnas.reports.table import Estimate

ROBUST = "robust accuracy"
ROBUST_MEANING = "Robust accuracy is the share of images that are classified correctly under every attack."
_UNEVEN_RATIO = 1.25


def _adversarial_attacks(evaluation: Json) -> list[str]:
    measured = (name for name, value in evaluation["accuracy"].items() if value is not None)
    return list(filter(is_adversarial, measured))


def threat_of(evaluation: Json) -> str:
    """The norm and radius at which the robust accuracy holds."""
    radii = radii_of(evaluation)
    distinct = dict.fromkeys(radii[name] for name in _adversarial_attacks(evaluation))
    return evaluation.get("threat") or ", ".join(filter(None, distinct))


def robust_accuracy(evaluation: Json) -> Estimate | None:
    """None if no adversarial attack was run, or if the attacks gave no sound figure."""
    if (value := evaluation.get("worst_case")) is None or not _adversarial_attacks(evaluation):
        return None
    if "worst_case_interval" in evaluation:
        return Estimate(value, evaluation["worst_case_interval"])
    return Estimate(value, wilson_interval(round(value * evaluation["images"]), evaluation["images"]))


def why_no_robust_accuracy(evaluation: Json) -> str:
    """Empty if there is one, or if none was asked for."""
    return (_adversarial_attacks(evaluation) and evaluation.get("why_no_worst_case")) or ""


def has_uneven_classes(evaluation: Json) -> bool:
    """If not, balanced accuracy only repeats the accuracy."""
    sizes = [count for count in (evaluation.get("class_counts") or {}).values() if count]
    return bool(sizes) and max(sizes) > _UNEVEN_RATIO * min(sizes)


def accuracy_headlines(evaluation: Json) -> list[Headline]:
    def headline(label: str, figure: Estimate, balanced: float | None, threat: str = "") -> Headline:
        details = [f"under {threat}"] if threat else []
        if figure.interval:
            details.append(f"95% interval {figure.interval[0]:.1%} to {figure.interval[1]:.1%}")
        if balanced is not None and has_uneven_classes(evaluation):
            details.append(f"{balanced:.1%} balanced")
        return Headline(label, f"{figure.value:.1%}", details)

    headlines, label = [], ROBUST.capitalize()
    if robust := robust_accuracy(evaluation):
        headlines.append(
            headline(label, robust, evaluation.get("worst_case_balanced"), threat_of(evaluation))
        )
    elif reason := why_no_robust_accuracy(evaluation):
        headlines.append(Headline(label, "unknown", [reason]))
    if "clean" in evaluation["intervals"]:
        clean = Estimate(evaluation["accuracy"]["clean"], evaluation["intervals"]["clean"])
        headlines.append(headline("Clean accuracy", clean, (evaluation.get("balanced") or {}).get("clean")))
    if (corrupted := evaluation.get("corruption_mean")) is not None:
        headlines.append(Headline("Under corruptions", f"{corrupted:.1%}", ["the mean accuracy"]))
    if (chance := evaluation.get("chance")) is not None:
        headlines.append(Headline("Chance", f"{chance:.1%}", ["always predicting the most common class"]))
    return headlines


def network_headlines(result: Json) -> list[Headline]:
    headlines = []
    if (best := result.get("best")) and best["score"] is not None:
        headlines.append(
            Headline("Best score", f"{best['score']:.5g}", [f"with {best['params']:,} parameters"])
        )
    if result.get("params") is not None:
        macs = [f"{result['macs']:,} multiply-accumulates (MACs) per image"] if result.get("macs") else []
        headlines.append(Headline("Parameters", f"{result['params']:,}", macs))
    if latency := result.get("latency"):
        runtime, threads = latency.get("runtime", "PyTorch"), counted(latency["threads"], "thread")
        where = f"per image in {runtime} on {latency['device']}, with {threads}"
        limit = "" if latency.get("limit_ms") is None else f" (the limit is {latency['limit_ms']:g} ms)"
        headlines.append(Headline("Latency", f"{latency['ms']:.3g} ms", [where + limit]))
    return headlines
