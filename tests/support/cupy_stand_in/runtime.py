"""The machine: its driver, its devices, and what has been asked of them."""

import threading
from collections import Counter


class CUDARuntimeError(RuntimeError):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Pool:
    """`cupy.cuda.MemoryPool`. It hands out multiples of 512 bytes, and keeps what comes back."""

    def __init__(self):
        self._used = self._total = self._limit = 0

    def used_bytes(self):
        return self._used

    def free_bytes(self):
        return self._total - self._used

    def total_bytes(self):
        return self._total

    def get_limit(self):
        return self._limit

    def set_limit(self, size):
        self._limit = size

    def malloc(self, size):
        size += -size % 512
        if self._used + size > min(self._limit or machine.memory_bytes, machine.memory_bytes):
            raise MemoryError(f"Out of memory allocating {size:,} bytes")
        self._used += size
        self._total = max(self._total, self._used)
        return Allocation(self, size)


class Allocation:
    def __init__(self, pool, size):
        self._pool, self._size = pool, size

    def __del__(self):
        self._pool._used -= self._size


class Machine:
    def __init__(self):
        self.reset()

    def reset(self):
        self.has_driver, self.devices, self.memory_bytes = True, 2, 1 << 30
        self.pool = Pool()
        #: "uploads" of rank 1 and up, "syncs" with the device, and "launches".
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
        return machine.memory_bytes - machine.pool.total_bytes(), machine.memory_bytes

    def synchronize(self):
        machine.counts["syncs"] += 1
