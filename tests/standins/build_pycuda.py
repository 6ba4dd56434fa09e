"""Compile real pycuda into .cache/, on a machine with no CUDA: `python -m tests.standins.build_pycuda`.

It stays out of the virtual environment, so that each test chooses its driver through PYTHONPATH.
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

PYCUDA_VERSION = "2026.1"
HEADER_WHEELS = ("nvidia-cuda-runtime==13.*", "nvidia-cuda-crt==13.*", "nvidia-cuda-profiler-api==13.*")
PYCUDA_FOLDER = (
    Path(__file__).parents[2] / ".cache" / f"pycuda-{PYCUDA_VERSION}-{sys.implementation.cache_tag}"
)


def pip(*arguments):
    command = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *map(str, arguments)]
    subprocess.run(command, check=True)


def unpack_source(scratch):
    pip("download", "--no-deps", "--no-binary=pycuda", "--dest", scratch, f"pycuda=={PYCUDA_VERSION}")
    with tarfile.open(next(scratch.glob("pycuda-*.tar.gz"))) as archive:
        archive.extractall(scratch, filter="data")
    return scratch / f"pycuda-{PYCUDA_VERSION}"


def configure(source, scratch):
    pip("install", "--no-deps", "--target", scratch, *HEADER_WHEELS)
    # The linker only needs the driver's name. Its functions are bound when pycuda is imported.
    empty_driver = ["cc", "-shared", "-Wl,-soname,libcuda.so.1", "-xc", "/dev/null"]
    subprocess.run([*empty_driver, "-o", scratch / "libcuda.so"], check=True)
    settings = {
        "CUDA_ROOT": str(scratch / "nvidia" / "cu13"),
        "CUDADRV_LIB_DIR": [str(scratch)],
        "CUDA_ENABLE_CURAND": False,
        "CXXFLAGS": ["-O0", "-g0", "-w"],  # Compiles sooner, and no test times it.
        "LDFLAGS": ["-Wl,--no-as-needed", str(scratch / "libcuda.so")],
    }
    (source / "siteconf.py").write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))


def main():
    if PYCUDA_FOLDER.exists():
        return
    print(f"Compiling pycuda {PYCUDA_VERSION}. This takes a few minutes, once.", file=sys.stderr)
    PYCUDA_FOLDER.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=PYCUDA_FOLDER.parent) as name:
        scratch = Path(name)
        source = unpack_source(scratch)
        configure(source, scratch)
        pip("install", "--target", scratch / "installed", source)
        (scratch / "installed").rename(PYCUDA_FOLDER)


if __name__ == "__main__":
    main()
