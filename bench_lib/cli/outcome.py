"""How `bench`, `run` and `check` end."""

from pathlib import Path
from typing import Any

from bench_lib.advice import advise
from bench_lib.cli.output import print_json, stdout
from bench_lib.report.terminal import run_summary
from bench_lib.store.run import Run


def print_run(run: Run, page: Path, *, json: bool, **more_json: Any) -> None:
    if json:
        environment = run.header.environment
        print_json(
            {
                "run": run.folder,
                "runtime": environment.runtime,
                "device": environment.device,
                "report": page,
                "models": run.header.models,
                "cells": run.cells,
                "findings": run.findings,
                "advice": advise(run),
                **more_json,
            }
        )
        return
    stdout.print(run_summary(run))
    if run.header.kind == "check":
        errors = sum(finding.fails for finding in run.findings)
        others = len(run.findings) - errors
        stdout.print(
            f"\n{errors or 'No'} error{'s' * (errors != 1)}, {others or 'no'} warning{'s' * (others != 1)}."
        )
    stdout.print(f"Report: {page}")
