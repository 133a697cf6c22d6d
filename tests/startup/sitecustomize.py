"""Every Python that a test starts runs this first. It saves a quarter of Flower's imports."""

import atexit
import gc

gc.set_threshold(50_000)  # as the `mivfl` command does
atexit.register(gc.freeze)
