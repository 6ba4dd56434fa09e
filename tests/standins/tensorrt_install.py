"""Install the real Python bindings of TensorRT 10 and 11 into .cache/, without their libraries.

    python -m tests.standins.tensorrt_install

They import beside libraries whose every entry point returns null. That gives their true classes, enums and
signatures to hold the stand-in to, and what TensorRT does on a machine where it cannot start.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

VERSIONS = {"10": "10.16.1.11", "11": "11.4.0.106"}
ENTRY_POINTS = (
    "createInferBuilder_INTERNAL",
    "createInferRefitter_INTERNAL",
    "createInferRuntime_INTERNAL",
    "createNvOnnxParserRefitter_INTERNAL",
    "createNvOnnxParser_INTERNAL",
    "getBuilderPluginRegistry",
    "getNvOnnxParserVersion",
    "getPluginRegistry",
    "initLibNvInferPlugins",
)


def bindings_folder(major):
    """With this on PYTHONPATH, `import tensorrt` gives the real bindings."""
    return Path(__file__).parents[2] / ".cache" / f"tensorrt-{VERSIONS[major]}-{sys.implementation.cache_tag}"


def install(major, folder):
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "install", "--no-deps"]
    subprocess.run([*pip, "--target", folder, f"tensorrt-cu13-bindings=={VERSIONS[major]}"], check=True)
    source = "".join(f"void *{name}(void) {{ return 0; }}\n" for name in ENTRY_POINTS)
    for name in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        library = folder / "tensorrt_bindings" / f"lib{name}.so.{major}"
        subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input=source, text=True, check=True)
    (folder / "tensorrt.py").write_text(
        "from tensorrt_bindings import *\nfrom tensorrt_bindings import __version__\n"
    )


def main():
    for major in VERSIONS:
        folder = bindings_folder(major)
        if not folder.exists():
            folder.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                install(major, Path(scratch) / "installed")
                (Path(scratch) / "installed").rename(folder)


if __name__ == "__main__":
    main()
