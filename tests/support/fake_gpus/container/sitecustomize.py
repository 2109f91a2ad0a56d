"""A libcuda that fails if the host's driver is broken, or if this container has lost its devices."""

import ctypes
import os
from pathlib import Path


class Cuda:
    def cuInit(self, _flags):
        return 999 if Path("/driver/broken").exists() else 100 if Path("/lost").exists() else 0

    def cuDeviceGetCount(self, count):
        count.contents.value = len(os.environ["FAKE_DEVICES"].split(","))
        return 0


ctypes.CDLL = {"libcuda.so.1": Cuda()}.__getitem__
