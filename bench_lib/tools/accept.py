"""Accept what stands: all of it, that of some models, or single alerts."""

import getpass
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone

from bench_lib.errors import InputError
from bench_lib.history.accepting import accepted_failure, accepted_finding, accepted_shift, retirement
from bench_lib.history.alerts import Alert
from bench_lib.history.regressions import stands_alone
from bench_lib.history.series import require_runs
from bench_lib.history.verdict import Verdict, judge_store
from bench_lib.report.pages import write_pages
from bench_lib.store.acceptances import Acceptance, Accepted, save_acceptance
from bench_lib.store.baselines import DRIFT, Baselines
from bench_lib.store.run import Run
from bench_lib.store.store import Store


def acceptable(
    store: Store,
    models: Sequence[str],
    warn: Callable[[str], None],
    *,
    alerts: Sequence[str] = (),
    retire: Sequence[str] = (),
) -> list[Accepted]:
    """Of the named models, alerts and machines, or all that stands if none is named."""
    runs = require_runs(store, warn)
    known = {result.model for run in runs for result in run.cells}
    known |= {info.name for run in runs for info in run.header.models}
    families = {info.name: info.family for run in runs for info in run.header.models if info.family}
    known |= set(families.values())
    if unknown := set(models) - known:
        raise InputError(
            f"the store has no model called {min(unknown)!r}.", f"It has: {', '.join(sorted(known))}."
        )
    models = [*models, *(name for name, family in families.items() if family in models)]
    verdicts = judge_store(store, runs, warn)
    items = [item for name in alerts for item in _of_named_alert(verdicts, name, alerts)]
    items += (item for name in retire for item in _of_machine(verdicts, name))
    if models or not (alerts or retire):
        items += (item for each in verdicts if not each.retirement for item in _everything(each))
    return [item for item in dict.fromkeys(items) if not models or item.model in models]


def record_acceptance(
    store: Store, items: Sequence[Accepted], by: str, reason: str, warn: Callable[[str], None]
) -> Acceptance:
    acceptance = Acceptance(
        by=by.strip() or _login(), reason=reason, time=datetime.now(timezone.utc), items=tuple(items)
    )
    for item in (item for item in items if item.kind == "baseline"):
        run = Run.open(store.folder / "runs" / item.since)
        drift = next(each for each in run.findings if (each.kind, each.model) == (DRIFT, item.model))
        Baselines(store, run.header.environment, warn).accept(run, drift)
    save_acceptance(store, acceptance)  # Last: until it exists, the new baselines do not count.
    write_pages(store, warn)
    return acceptance


def _everything(verdict: Verdict) -> Iterator[Accepted]:
    """The alerts, and what only `regressions` or a warning shows."""
    for alert in verdict.alerts:
        if alert.can_be_accepted:
            yield from _of_alert(verdict, alert)
    for shift in verdict.shifts:
        if shift.step.kind == "regression" and stands_alone(shift) and not verdict.coverage.of_shift(shift):
            yield accepted_shift(shift)
    for finding in verdict.open_findings:
        if finding.kind == DRIFT:
            yield accepted_finding(finding, verdict.run.header)


def _of_alert(verdict: Verdict, alert: Alert) -> Iterator[Accepted]:
    yield from map(accepted_shift, alert.shifts)
    yield from (accepted_failure(failure, verdict.run.header) for failure in alert.failures)
    if alert.wrong:
        newest = max(alert.wrong, key=lambda wrong: verdict.machine.runs.index(wrong.last))
        yield accepted_finding(newest.finding, newest.last.header)


def _of_named_alert(verdicts: Sequence[Verdict], name: str, together: Sequence[str]) -> Iterator[Accepted]:
    named = [(each, alert) for each in verdicts for alert in each.alerts if alert.id == name.lower()]
    if not named:
        ids = ", ".join(alert.id for each in verdicts for alert in each.alerts if alert.can_be_accepted)
        raise InputError(
            f"no alert has the id {name!r}. It may have been mended, or have changed since the page was drawn.",
            f"`streambench report` shows those that stand: {ids}." if ids else "None stands. Check --store.",
        )
    for verdict, alert in named:
        if alert.can_be_accepted:
            rest = [
                each
                for each in verdict.alerts
                if each.can_be_accepted and each.id not in map(str.lower, together)
            ]
            for item in _of_alert(verdict, alert):
                others = {s.run.id for each in rest for s in each.shifts if s.series.cell.model == item.model}
                yield item.replace(alert=alert.id, others=tuple(sorted(others)))
        elif alert.status == "failing":
            kind = alert.wrong[0].finding.kind
            raise InputError(
                f"alert {name} is a wrong answer that the latest night shows, and the next would show again.",
                f'Mend it, or give the model `waive = {{ {kind} = "the reason" }}` in the suite.',
            )


def _of_machine(verdicts: Sequence[Verdict], name: str) -> Iterator[Accepted]:
    by_label = {verdict.machine.label: verdict for verdict in verdicts}
    if name not in by_label:
        labels = ", ".join(map(repr, sorted(by_label))) or "none"
        raise InputError(f"the store has no machine called {name!r}.", f"It has: {labels}.")
    if not by_label[name].retirement:
        yield retirement(by_label[name].run.header)


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError) as error:  # A container's user may have no name.
        raise InputError("cannot tell who you are.", "Give your name with --by.") from error
