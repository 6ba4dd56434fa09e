"""Time by layer, from a run's profiling pass."""

from pydantic import TypeAdapter

from bench_lib.files import write_json
from bench_lib.results import LayerProfile
from bench_lib.store.run import Run

_PROFILES = TypeAdapter(list[LayerProfile])


def save_profile(run: Run, profile: LayerProfile) -> None:
    with run.writing:
        others = [
            each for each in read_profiles(run) if (each.model, each.batch) != (profile.model, profile.batch)
        ]
        write_json(run.folder / "layers.json", [*others, profile])


def read_profiles(run: Run) -> list[LayerProfile]:
    try:
        return _PROFILES.validate_json((run.folder / "layers.json").read_bytes())
    except (OSError, ValueError):  # No verdict rests on it, so a damaged file is as good as none.
        return []
