"""Runs several jobs side by side on one device, with the results of running them in turn.

One run leaves most of a GPU idle. So each job has a thread and a CUDA stream, on which its kernels
overlap the others'. Only one thread runs at a time, from one `pause` to its next, and it takes its
random state with it: nothing that belongs to the process can change under a job.
"""

import gc
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from ktfast.inference import devices
from ktfast.models.settings import Count
from ktfast.training import processes
from ktfast.training.validation import validated

ON_A_GPU = 5  # jobs at once, by default
_this_thread = threading.local()


class _Cancelled(BaseException):
    """Another job has failed, or the user has interrupted."""


class _Group[Done]:
    def __init__(self, jobs: Sequence[Callable[[], Done]], device: torch.device) -> None:
        self.jobs, self.device = jobs, device
        self.waiting = deque(range(len(jobs)))
        self.results: dict[int, Done] = {}
        self.error: BaseException | None = None
        self.line: deque[int] = deque()  # of threads; it is the first one's turn
        self.moved = threading.Condition()

    def take_turn(self) -> None:
        me = threading.get_ident()
        with self.moved:
            self.line.append(me)
            self.moved.wait_for(lambda: self.line[0] == me)

    def end_turn(self) -> None:
        with self.moved:
            self.line.popleft()
            self.moved.notify_all()

    def work(self) -> None:
        _this_thread.group = self
        self.take_turn()
        try:
            with _own_stream(self.device):
                while self.waiting and self.error is None:
                    if not self._next_job():
                        gc.collect()  # its tensors may be held in cycles
                        break
        except BaseException as error:  # for the caller's thread to raise
            self.error = self.error or error
        finally:
            self.end_turn()

    def _next_job(self) -> bool:
        """False if it ran out of memory. It then starts again later, with one thread fewer."""
        job = self.waiting.popleft()
        try:
            self.results[job] = self.jobs[job]()
        except RuntimeError as error:
            # cuBLAS and cuDNN have their own words for it.
            if not (isinstance(error, torch.cuda.OutOfMemoryError) or "ALLOC_FAILED" in str(error)):
                raise
            self.waiting.appendleft(job)
            return False
        return True

    def run(self, width: int) -> None:
        threads = [threading.Thread(target=self.work, daemon=True) for _ in range(width)]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
        except KeyboardInterrupt as interrupt:
            self.error = interrupt
            with self.moved:
                self.moved.wait_for(lambda: not self.line)
        if self.error is not None:
            raise self.error


@contextmanager
def _own_stream(device: torch.device) -> Iterator[None]:
    if device.type != "cuda":
        yield
        return
    with torch.cuda.stream(torch.cuda.Stream(device)):
        yield


def run[Done](
    jobs: Sequence[Callable[[], Done]], device: torch.device, most: int | None
) -> list[Done]:
    """What each job returns. By default a GPU takes several at once, and a CPU one."""
    most = validated("side_by_side", most, Count | None)
    width = min(most or (ON_A_GPU if device.type == "cuda" else 1), len(jobs))
    group = _Group(jobs, device)
    # Set here, the order of sums is the same for every job, however they interleave.
    with devices.repeatable(device):
        if width > 1 and processes.rank_and_count()[1] == 1:
            with devices.random_state_kept(device):
                group.run(width)
        results = group.results | {job: jobs[job]() for job in sorted(group.waiting)}
    return [results[job] for job in range(len(jobs))]


def are_shared() -> bool:
    """Whether this thread's job runs beside others."""
    return hasattr(_this_thread, "group")


def pause(until_done: bool = False) -> None:
    """Gives the other jobs a turn, if there are any; with `until_done`, for as long as the device
    takes over what this one has launched."""
    if not are_shared():
        return
    group: _Group = _this_thread.group
    with devices.random_state_kept(group.device):
        group.end_turn()
        try:
            if until_done and group.device.type == "cuda":
                torch.cuda.current_stream(group.device).synchronize()
        finally:
            group.take_turn()
    if group.error is not None:
        raise _Cancelled
