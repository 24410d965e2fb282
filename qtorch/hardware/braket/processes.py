"""Which process this is, whether another still runs, and which DDP job it belongs to."""

import os
import socket
from typing import NamedTuple

import psutil
import torch.distributed as dist


class Process(NamedTuple):
    """A process id, with the start time that distinguishes it from a later reuse of the id."""

    host: str
    pid: int
    started: float

    @classmethod
    def of(cls, pid: int) -> "Process":
        """The process with this id on this machine."""
        return cls(socket.gethostname(), pid, psutil.Process(pid).create_time())

    @classmethod
    def current(cls) -> "Process":
        """This process."""
        return cls.of(os.getpid())

    @property
    def is_local(self) -> bool:
        """Whether the process ran on this machine."""
        return self.host == socket.gethostname()

    def is_alive(self) -> bool:
        """Whether the process is known to be running. Always False on another machine."""
        if not self.is_local:
            return False
        try:
            found = psutil.Process(self.pid)
            # Start times are derived from the boot time, which moves when the clock is adjusted.
            same = abs(found.create_time() - self.started) < 2
            return same and found.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False


def ddp_job() -> str | None:
    """A name that all ranks of this process's DDP job agree on, or None outside one."""
    size = dist.get_world_size() if _in_group() else _setting("WORLD_SIZE")
    return f"{os.getenv('MASTER_ADDR')}:{os.getenv('MASTER_PORT')}/{size}" if size > 1 else None


def ddp_rank() -> int:
    """This process's rank, also before its process group exists."""
    return dist.get_rank() if _in_group() else _setting("RANK", "LOCAL_RANK")


def on_secondary_node() -> bool:
    """Whether this is a DDP process on another machine than the job's first."""
    return ddp_job() is not None and _setting("GROUP_RANK", "NODE_RANK", "SLURM_NODEID") > 0


def _in_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _setting(*names: str) -> int:
    return next((int(os.environ[name]) for name in names if os.getenv(name)), 0)
