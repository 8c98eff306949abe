"""Makes a source's batches ahead of their consumer, in threads, and keeps their order."""

import atexit
import collections
import copy
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

# A signal, or a `pause` by the garbage collector, may come just before a thread starts to wait.
_SECONDS_TO_LOOK_AGAIN = 0.5


class Pending(NamedTuple):
    """A batch, and the source's state after it."""

    batch: Future[Any]
    state: Any


def has_state(source: Any) -> bool:
    return hasattr(source, "get_state") and hasattr(source, "set_state")


def state_of(source: Any) -> Any:
    return copy.deepcopy(source.get_state()) if has_state(source) else None


class ReadAhead:
    """One thread reads the source, and others make the batches. None runs before `take`."""

    def __init__(self, source: Iterator[Any], make: Callable[[Any], Any], depth: int) -> None:
        self._source, self._make, self._depth = source, make, depth
        self._pending: collections.deque[Pending] = collections.deque()
        self._changed = threading.Condition()
        self._is_wanted = self._is_reading = self._has_ended = False
        self._readers: list[threading.Thread] = []
        _all.add(self)

    def take(self) -> Pending | None:
        """The next batch once it is done, or None at the end. An interrupt loses none."""
        with self._changed:
            self._is_wanted = True
            if not (self._is_reading or self._has_ended):
                # As a daemon, a source that blocks doesn't keep the program from ending.
                reader = threading.Thread(target=self._read, name="jaxops-source", daemon=True)
                self._readers = [*filter(threading.Thread.is_alive, self._readers), reader]
                self._is_reading = True
                reader.start()
            while not (self._pending or self._has_ended):
                self._changed.wait(_SECONDS_TO_LOOK_AGAIN)
        if not self._pending:
            return None
        wait([self._pending[0].batch])
        with self._changed:
            self._changed.notify_all()
            return self._pending.popleft()

    def pause(self) -> None:
        """The threads end once they have made the batches that they began. `take` starts others."""
        with self._changed:
            self._is_wanted = False
            self._changed.notify_all()

    def stop(self, patience: float | None = None) -> None:
        """Waits for the threads, and drops their batches."""
        with self._changed:
            self._is_wanted, self._has_ended = False, True
            self._changed.notify_all()
            for pending in self._pending:
                pending.batch.cancel()
        for reader in self._readers:
            reader.join(patience)
        self._pending.clear()

    def _read(self) -> None:
        with ThreadPoolExecutor(self._depth, "jaxops-batch") as makers:
            while self._waits_for_room():
                pending = self._begun(makers)
                with self._changed:
                    if pending is None:
                        self._has_ended = True
                    elif not self._has_ended:
                        self._pending.append(pending)
                    self._changed.notify_all()

    def _waits_for_room(self) -> bool:
        with self._changed:
            while self._is_wanted and not self._has_ended and len(self._pending) >= self._depth:
                self._changed.wait(_SECONDS_TO_LOOK_AGAIN)
            self._is_reading = self._is_wanted and not self._has_ended
            return self._is_reading

    def _begun(self, makers: ThreadPoolExecutor) -> Pending | None:
        try:
            samples = next(self._source)
            # A generator may fill the same list again.
            samples = list(samples) if isinstance(samples, list) else samples
            state = state_of(self._source)
            return Pending(makers.submit(self._make, samples), state)
        except StopIteration:
            return None
        except BaseException as error:
            failed: Future[Any] = Future()
            failed.set_exception(error)
            return Pending(failed, None)


_all: weakref.WeakSet[ReadAhead] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """Python aborts if it ends while a daemon thread is in C++, as in Grain's shuffle."""
    for each in list(_all):
        each.stop(patience=2)
