"""A suite as a git revision has it."""

import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from bench_lib.errors import InputError
from bench_lib.suite.file import load_suite
from bench_lib.suite.spec import ModelSpec, Suite, is_file_source


def commit_of(revision: str, folder: Path) -> str | None:
    try:
        return _git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except InputError:
        return None


def suite_at(revision: str, path: Path, scratch: Path, warn: Callable[[str], None]) -> Suite:
    """Checked out under `scratch`, with an index of its own, so that the user's checkout is left as it is."""
    top = Path(_git(path.parent, "rev-parse", "--show-toplevel"))
    commit, tree = commit_of(revision, top), scratch / "tree"
    index = {"GIT_INDEX_FILE": str(scratch / "index")}
    _git(top, "read-tree", str(commit), **index)
    _git(
        top, "checkout-index", "--all", f"--prefix={tree}/", **index
    )  # Unlike `archive`, it fetches from LFS.
    copy = tree / (path.parent.resolve() / path.name).relative_to(top)
    if not copy.is_file():
        raise InputError(f"{revision} has no {path}.", "Commit the suite, or name another with --suite.")
    if commit == commit_of("HEAD", top) and _git(top, "status", "--porcelain", "--untracked-files=no"):
        warn(f"{revision} is measured as it was committed, without the changes in the working tree.")

    def found(file: Path) -> Path:
        if file.is_relative_to(tree) and file.exists():
            return file
        here = (
            Path(os.path.normpath(top / os.path.relpath(file, tree))) if file.is_relative_to(tree) else file
        )
        shown = here.relative_to(top) if here.is_relative_to(top) else here
        warn(f"{shown} is not in {revision}, so it is taken from disk, and a change to it is not measured.")
        return here

    suite = load_suite(copy)
    return suite.replace(path=path, models=tuple(_with_files(model, found) for model in suite.models))


def _with_files(model: ModelSpec, found: Callable[[Path], Path]) -> ModelSpec:
    source, reference = (
        str(found(Path(name))) if name and is_file_source(name) else name
        for name in (model.source, model.reference)
    )
    inputs, plugins = model.inputs and found(model.inputs), tuple(map(found, model.plugins))
    return model.replace(source=source, reference=reference, inputs=inputs, plugins=plugins)


def _git(folder: Path, *arguments: str, **variables: str) -> str:
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=os.environ | variables, capture_output=True
        )
    except OSError as error:
        raise InputError(f"cannot run git in {folder}: {error.strerror}.") from error
    if done.returncode:
        raise InputError(f"git {arguments[0]} failed: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout).strip()
