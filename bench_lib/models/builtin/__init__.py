"""Small models generated from a seed, so that everything runs without a download."""

import hashlib
from pathlib import Path

from bench_lib.cache import cache_folder
from bench_lib.errors import InputError
from bench_lib.files import replacing
from bench_lib.models.builtin.networks import detector, encoder, resnet
from bench_lib.suite.problems import suggest

BUILTIN_MODELS = {"detector": detector, "resnet": resnet, "encoder": encoder}


def builtin_path(name: str) -> Path:
    if name not in BUILTIN_MODELS:
        raise InputError(f'there is no built-in model "{name}".', suggest(name, BUILTIN_MODELS))
    content = BUILTIN_MODELS[name]().SerializeToString()
    path = cache_folder("models") / hashlib.sha256(content).hexdigest()[:16] / f"{name}.onnx"
    if not path.exists():
        with replacing(path) as file:
            file.write(content)
    return path
