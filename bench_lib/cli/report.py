from functools import cache

from bench_lib.cli import flags
from bench_lib.cli.output import print_json, print_warning, stdout


def report(store: flags.Store = flags.DEFAULT_STORE, json: flags.Json = False) -> None:
    """Rebuild the dashboard, the run pages, asv's site, and the Markdown, JUnit and CSV files.

    It reads only the store, so it works on any machine that has a copy.

    Example: `streambench report --store /srv/nightly`
    """
    from bench_lib.history.series import require_runs
    from bench_lib.history.verdict import judge_store
    from bench_lib.jobs.asv import publish
    from bench_lib.report.history_text import verdict_text
    from bench_lib.report.pages import drawing_lock, write_site
    from bench_lib.store.store import Store

    warn = cache(print_warning)  # Each warning once, though the runs are read again.
    require_runs(Store(store), warn)  # A store that is refused gets no lock file.
    with drawing_lock(Store(store)):
        runs = require_runs(Store(store), warn)
        verdicts = judge_store(Store(store), runs, warn)
        page = write_site(Store(store), runs, verdicts, restyle=True)
    publish(Store(store), warn)
    if json:
        print_json({"page": page, "runs": len(runs)})
        return
    for verdict in verdicts:
        stdout.print(*verdict_text(verdict), sep="\n")
    stdout.print(f"Dashboard: {page}")
