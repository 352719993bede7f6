"""Every process that the tests start runs this first. It saves a third of the time to import torch and to exit."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
