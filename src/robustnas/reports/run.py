"""What `run` says about its model beyond accuracy: its speed, how it was chosen, and the baseline."""

from robustnas.reports.accuracy import radii_of
from robustnas.reports.section import Headline, Result, Section, counted
from robustnas.reports.table import Cell, Column, Table, counts, estimate, percentages

_EVERY_ATTACK = "robust"
_Z = 1.96


def _where(latency: Result) -> str:
    return f"an image on {latency['device']}, with {counted(latency['threads'], 'thread')}"


def latency_text(latency: Result) -> str:
    limit = "" if latency.get("limit_ms") is None else f" (the limit is {latency['limit_ms']:g} ms)"
    return f"{latency['ms']:.3g} ms {_where(latency)}{limit}"


def latency_headline(latency: Result) -> Headline:
    return Headline("Latency", f"{latency['ms']:.3g} ms", _where(latency))


def plan_text(run: Result) -> list[str]:
    plan = run["plan"]
    machine = f"{plan['device']} with {counted(plan['threads'], 'thread')}"
    if plan["minutes"] is None:
        text = [f"The plan is a fixed amount of work, here on {machine}."]
    else:
        text = [f"The plan fits {plan['minutes']:g} min to the speed that was measured on {machine}."]
    if plan["sizing"] not in run["choice"]:
        text.append(plan["sizing"])
    if plan.get("race_seconds"):
        text.append(f"Each candidate had {plan['race_seconds']:.3g} s in the race.")
    if run.get("images_seen") and run.get("training_seconds"):
        text.append(f"The winner saw {run['images_seen']:,} images in {run['training_seconds']:,.0f} s.")
    return text


def race_table(run: Result) -> Table:
    """The planned networks, with the figures of those that were raced."""
    raced = {each["arch"]: each for each in run["search"]["top"]}
    entrants, rows = run["plan"]["entrants"], []
    for number, entrant in enumerate(entrants):
        candidate = raced.get(entrant["arch"], {})
        metrics, lead = candidate.get("metrics", {}), None
        if number and metrics.get("lead") is not None:
            margin = _Z * metrics["lead_error"]
            lead = estimate(
                metrics["lead"], (metrics["lead"] - margin, metrics["lead"] + margin), signed=True
            )
        row: list[Cell] = [
            entrant["name"] + (" (chosen)" if entrant["arch"] == run["arch"] else ""),
            entrant["params"],
            "×".join(map(str, entrant["resolution"])),
            entrant["images_a_second"],
            "failed" if candidate.get("failure") else metrics.get("clean"),
            metrics.get("robust"),
            lead,
        ]
        rows.append(row)
    columns = [Column("Network"), counts("Params"), Column("Resolution"), Column("Images/s", ",.0f")]
    columns += [percentages(heading, missing="") for heading in ("Clean", "Robust", "Lead")]
    notes = []
    if run["search"]["evaluations"]:
        notes.append(
            "Clean and Robust are balanced accuracies on validation images, at the end of the race. Lead is "
            f"the race's score minus that of {entrants[0]['name']}, with its 95% interval."
        )
    return Table(columns, rows, notes).without_empty_columns()


def baseline_text(run: Result) -> str:
    baseline = run["baseline"]
    low, high = baseline["difference"][_EVERY_ATTACK]["interval"]
    if low > 0:
        verdict = "is more robust than the baseline"
    elif high < 0:
        verdict = "is less robust than the baseline"
    else:
        verdict = "is not shown to be more or less robust than the baseline"
    return (
        f"The model {verdict}: small-resnet with {baseline['params']:,} parameters, "
        f"trained for {baseline['training_seconds']:,.0f} s "
        f"against the model's {run['training_seconds']:,.0f} s."
    )


def baseline_table(run: Result) -> Table:
    baseline, radii, rows = run["baseline"], radii_of(run["evaluation"]), []
    for name, gap in baseline["difference"].items():
        if name == _EVERY_ATTACK:
            ours = run["evaluation"]["worst_case"]
            name, theirs = "worst case", ours - gap["difference"]
        else:
            ours, theirs = run["accuracy"][name], baseline["accuracy"][name]
        difference = estimate(gap["difference"], gap["interval"], signed=True)
        rows.append([name, radii.get(name, ""), ours, theirs, difference])
    columns = [Column("Attack"), Column("Radius"), *map(percentages, ("Model", "Baseline", "Difference"))]
    note = "Differences pair the two image by image. Their 95% intervals do not cover the luck of training."
    return Table(columns, rows, [note])


def baseline_sections(run: Result) -> list[Section]:
    if not run.get("baseline"):
        return []
    return [Section("Against the baseline", [baseline_text(run)], [baseline_table(run)])]


def choice_sections(run: Result) -> list[Section]:
    text = [run["choice"]] if run.get("choice") else []
    if run.get("plan"):
        return [Section("How it was chosen", [*text, " ".join(plan_text(run))], [race_table(run)])]
    return [Section("How it was chosen", text)] if text else []
