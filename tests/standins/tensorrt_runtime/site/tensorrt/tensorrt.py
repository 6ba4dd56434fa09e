from tests.standins.tensorrt_runtime.api import *  # noqa: F403
from tests.standins.tensorrt_runtime.api import __version__  # noqa: F401
