"""Where generated models, built engines and compiled kernels are kept. All of it can be made again."""

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    folder = Path(os.environ.get("STREAMBENCH_CACHE") or platformdirs.user_cache_path("streambench")) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder
