"""Verdicts, surveys and comparisons for the terminal."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import RenderableType
from rich.text import Text

from bench_lib.history.detector.steps import MIN_RUNS
from bench_lib.history.regressions import Entry, RegressionList
from bench_lib.history.standing import Standing
from bench_lib.history.verdict import Verdict
from bench_lib.report.headline import night_headline, store_headline
from bench_lib.report.notices import Notice, history_note, notices, signature
from bench_lib.report.wording import count, percent, without_controls, worse_or_better

SHOWN_LINES = 6
STYLES = {
    **dict.fromkeys(("bad", "failing", "damaged", "elsewhere", "slower", "regression"), "bold red"),
    **dict.fromkeys(("warn", "unproven"), "bold yellow"),
    **dict.fromkeys(("good", "improved", "recovered", "faster"), "bold green"),
}


def standing_text(standing: Standing, shown: Sequence[Verdict], store: Path) -> Iterator[RenderableType]:
    """The verdicts in `shown` in full, and a line for whatever else keeps the store from being green."""
    for verdict in shown:
        yield ""
        yield from _verdict_text(verdict, store)
    labels = {verdict.machine.label for verdict in shown}
    for other in standing.active:
        if other.machine.label not in labels and other.exit_status:
            yield _labelled("elsewhere", f"{night_headline(other).title} ({other.machine.label}).")
    for damage in standing.damage:
        yield _labelled("damaged", damage.cause)
        yield _indented(damage.cure)
    if standing.damage:
        yield Text(f"{store_headline(standing).title} in the store.", STYLES["bad"])


def _verdict_text(verdict: Verdict, store: Path) -> Iterator[RenderableType]:
    for notice in [] if verdict.retirement else notices(verdict):
        yield from _notice_text(notice, store)
        yield ""
    headline = night_headline(verdict)
    yield Text(
        f"{headline.title} ({without_controls(verdict.machine.label)}).", STYLES.get(headline.tone, "bold")
    )
    if note := signature(verdict.retirement) if verdict.retirement else history_note(verdict):
        yield Text(without_controls(note))


def _notice_text(notice: Notice, store: Path) -> Iterator[Text]:
    yield _labelled(notice.status, notice.title)
    yield _indented(f"since run {notice.run}; changed: {notice.cause}")
    if notice.note:
        yield _indented(notice.note)
    if notice.status == "failing":
        for line in notice.lines[:SHOWN_LINES]:
            yield _indented(f"{line.cell}: {line.what}: {line.detail}")
        if rest := len(notice.lines[SHOWN_LINES:]):
            yield _indented(f"and {rest} more, on the dashboard")
        if notice.id:
            yield _indented(f"If it is intended: {notice.accept_command(store)}")


def survey_text(survey: RegressionList) -> Iterator[RenderableType]:
    groups = {
        "regression": survey.regressions,
        "unproven": survey.unproven,
        "accepted": survey.accepted,
        "recovered": survey.recoveries,
        "improved": survey.improvements,
        "ended": survey.ended,
    }
    for label, entries in groups.items():
        for entry in entries:
            yield from _entry_text(label, entry)
    if any(groups.values()):
        yield ""
    if survey.judged:
        found = count(len(survey.regressions), "regression") if survey.regressions else "No regression"
        unproven = f", and {count(len(survey.unproven), 'unproven slowdown')}" * bool(survey.unproven)
        tone = "bad" if survey.regressions else "warn" if unproven else "good"
        yield Text(f"{found} in {survey.judged:,} series{unproven}.", STYLES[tone])
    if survey.ended:
        yield Text(f"Not counted: {count(len(survey.ended), 'regression')} in series that have ended.")
    if survey.too_short or not survey.judged:
        which = f" {len(survey.too_short):,} series" if survey.too_short else ""
        yield Text(f"Too little history to judge{which}: it takes {MIN_RUNS} undisturbed runs.")


def _entry_text(label: str, entry: Entry) -> Iterator[Text]:
    crept = "crept " * (entry.shape == "creep")
    yield _labelled(label, f"{entry.series}: {crept}{worse_or_better(entry.change, entry.interval)}")
    since = f"since run {entry.run} ({count(entry.runs, 'run')})"
    if entry.machine:
        since += f", {entry.machine}; changed: {'; '.join(entry.changed) or 'nothing on record'}"
    yield _indented(since)
    if entry.total:
        yield _indented(f"with this series' other regressions, {percent(entry.total)} worse in all")
    if entry.note:
        yield _indented(entry.note)


def _labelled(label: str, text: str) -> Text:
    return Text.assemble((f"{label}: ", STYLES.get(label, "bold")), without_controls(text))


def _indented(text: str) -> Text:
    return Text("  " + without_controls(text).replace("\n", "\n  "))
