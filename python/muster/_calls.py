"""Each call works on a thread of its own, while its caller only waits.

So an interrupt never lands in the middle of the work. The caller passes it on to the command, which pauses its run.
"""

import asyncio
import contextvars
import functools
import subprocess
import threading
from collections.abc import Callable, Coroutine
from concurrent import futures
from typing import Any, ParamSpec, TypeVar

from ._errors import Error, log

P = ParamSpec("P")
T = TypeVar("T")

# A signal that another thread received waits until the caller wakes. So does Jupyter's stop button, under `await`.
WAKE_SECONDS = 0.2


class Call:
    def __init__(self) -> None:
        self.is_interrupted = False
        self.how_to_go_on = ""
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def spawn(self, start: Callable[[], subprocess.Popen[bytes]]) -> subprocess.Popen[bytes]:
        with self._lock:
            if self.is_interrupted:
                raise Error("the call was interrupted before its command started")
            self._process = start()
            return self._process

    def interrupt(self) -> None:
        """The command waits for its paid calls after the first, and not after the second."""
        with self._lock:
            self.is_interrupted = True
            if self._process is not None:
                # muster takes this as it takes Ctrl-C, and a shell's background job inherits no order to ignore it.
                self._process.terminate()

    def start(self, work: Callable[[], T]) -> futures.Future[T]:
        """Not on a loop's executor, which has few threads, since a run would hold one for hours."""
        outcome: futures.Future[T] = futures.Future()

        def perform() -> None:
            current.set(self)
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        try:
            threading.Thread(target=contextvars.copy_context().run, args=[perform], name="muster").start()
        except KeyboardInterrupt:
            self.interrupt()
            raise
        return outcome

    def explain(self, interruption: BaseException) -> BaseException:
        if self.how_to_go_on:
            interruption.add_note(self.how_to_go_on)
        return interruption


current: contextvars.ContextVar[Call] = contextvars.ContextVar("muster_call")


def interruptible(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def blocking(*args: P.args, **kwargs: P.kwargs) -> T:
        if current.get(None) is not None:
            return function(*args, **kwargs)
        call = Call()
        outcome = call.start(functools.partial(function, *args, **kwargs))
        interruption = None
        while not outcome.done():
            try:
                futures.wait([outcome], timeout=WAKE_SECONDS)
            except BaseException as raised:
                interruption = interruption or raised
                call.interrupt()
        if interruption is not None:
            raise call.explain(interruption)
        return outcome.result()

    return blocking


def awaitable(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(function)
    async def waiting(*args: P.args, **kwargs: P.kwargs) -> T:
        call = Call()
        outcome = asyncio.wrap_future(call.start(functools.partial(function, *args, **kwargs)))
        cancellation = None
        while not outcome.done():
            try:
                await asyncio.wait([outcome], timeout=WAKE_SECONDS)
            except asyncio.CancelledError as raised:
                cancellation = cancellation or raised
                call.interrupt()
        if cancellation is None:
            return outcome.result()
        # Whatever the work raised follows from the cancellation, so asyncio need not log it.
        outcome.exception()
        # Few programs show a cancellation, or a note on it.
        if call.how_to_go_on:
            log.warning("%s", call.how_to_go_on)
        raise call.explain(cancellation)

    return waiting
