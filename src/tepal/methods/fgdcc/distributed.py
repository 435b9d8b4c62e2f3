"""Collective operations over the processes that torchrun started, or over a single process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from tepal.backbones.device import select_device
from tepal.utils.parallel import get_process_rank


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def reduce_sum(self, tensor: Tensor) -> Tensor:
        """Return the sum of `tensor` over all ranks, on its device."""
        if self.world_size == 1:
            return tensor
        total = tensor.to(self.device, copy=True)
        distributed.all_reduce(total)
        return total.to(tensor.device)

    def broadcast_tensor(self, tensor: Tensor) -> None:
        """Overwrite `tensor` with that of the main rank."""
        if self.world_size > 1:
            buffer = tensor.to(self.device)
            distributed.broadcast(buffer, 0)
            tensor.copy_(buffer)

    def gather_objects[T](self, local_object: T) -> list[T]:
        objects = [local_object] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(objects, local_object)
        return objects

    def broadcast_result[T](self, compute: Callable[[], T]) -> T:
        """Call `compute` on the main rank, and return its result on every rank."""
        objects: list[Any] = [compute() if self.is_main else None]
        if self.world_size > 1:
            distributed.broadcast_object_list(objects)
        return objects[0]


@contextmanager
def join_process_group(device_name: str) -> Iterator[ProcessGroup]:
    device = torch.device(select_device(device_name))
    if get_process_rank() is None:
        yield ProcessGroup(device)
        return
    if device.type == "cuda":
        device = torch.device(select_device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}"))
        torch.cuda.set_device(device)
    owns_group = not distributed.is_initialized()
    if owns_group:
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        # The other ranks wait while the main one tunes the initial head or writes a checkpoint.
        distributed.init_process_group(backend, timeout=timedelta(hours=2))
    yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    if owns_group:  # not after an error, when it could deadlock with ranks that wait for this one
        distributed.destroy_process_group()
