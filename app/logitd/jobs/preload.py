"""The fork server's first import, which loads the kernels."""

import gc
import importlib
import logging
import os

from logitd.jobs.fork_server import MARKER_VARIABLE, report_kernels_loaded

if MARKER_VARIABLE in os.environ:  # any other process keeps its global state
    gc.disable()  # collections only slow the imports
    os.register_at_fork(before=gc.freeze, after_in_child=gc.enable)
    logging.getLogger("matplotlib").setLevel(logging.ERROR)  # its notices about the font cache are not JSON Lines
try:
    importlib.import_module("logitd.optimizer.kernels")
finally:
    report_kernels_loaded()
