"""The machine: its driver, its devices, and what has been asked of them."""

import threading
from collections import Counter


class CUDARuntimeError(RuntimeError):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Machine:
    def __init__(self):
        self.reset()

    def reset(self):
        self.has_driver, self.devices, self.free_bytes = True, 2, 1 << 30
        self.pooled_bytes = 0
        #: "uploads" of rank 1 and up, "waits" for the device, and "launches".
        self.counts = Counter()

    def device_count(self):
        if not self.has_driver:
            raise CUDARuntimeError(35, "cudaErrorInsufficientDriver")
        if not self.devices:
            raise CUDARuntimeError(100, "cudaErrorNoDevice")
        return self.devices


class ThreadState(threading.local):
    def __init__(self):
        self.devices, self.linalg = [0], "ignore"


machine, thread = Machine(), ThreadState()


class Device:
    def __init__(self, device=None):
        self.id = thread.devices[-1] if device is None else device

    def __enter__(self):
        assert self.id < machine.devices
        thread.devices.append(self.id)
        return self

    def __exit__(self, *exception):
        thread.devices.pop()

    @property
    def mem_info(self):
        return machine.free_bytes, 1 << 30

    def synchronize(self):
        machine.counts["waits"] += 1
