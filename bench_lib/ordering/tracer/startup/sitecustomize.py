"""Python runs this at start-up, because `trace` puts its folder first on PYTHONPATH."""

import importlib
import importlib.util
import sys
from pathlib import Path

_HERE = Path(__file__).parent


def _start_tracer() -> None:
    spec = importlib.util.spec_from_file_location("streambench_tracer", _HERE.with_name("__init__.py"))
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    assert spec.loader is not None
    spec.loader.exec_module(sys.modules[spec.name])
    importlib.import_module(f"{spec.name}.hooks").install()


def _run_the_one_that_this_hides() -> None:
    sys.path[:] = [folder for folder in sys.path if Path(folder) != _HERE]
    this = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    else:
        sys.modules[__name__] = this


if __name__ == "sitecustomize":
    try:
        _run_the_one_that_this_hides()
    finally:
        if sys.version_info >= (3, 10):  # noqa: UP036 - this is the script's Python, not ours.
            _start_tracer()
