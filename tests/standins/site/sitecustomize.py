"""Runs at the start of each process under `gpu_environment`, and adapts two modules as they are imported."""

import importlib
import sys
from importlib.machinery import PathFinder

ADAPTER_BY_MODULE = {
    "cuda.bindings._internal.runtime": "tests.standins.libcuda.runtime",
    "cuda.bindings.nvrtc": "tests.standins.cubins",
}


class AdaptingFinder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in ADAPTER_BY_MODULE or not (spec := PathFinder.find_spec(name, path, target)):
            return None
        execute = spec.loader.exec_module

        def execute_and_adapt(module):
            execute(module)
            importlib.import_module(ADAPTER_BY_MODULE[name]).adapt(module)

        spec.loader.exec_module = execute_and_adapt
        return spec


sys.meta_path.insert(0, AdaptingFinder)
