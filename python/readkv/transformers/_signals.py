"""Keeps signal handlers from interrupting an edit that spans several layers."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

# Those whose handlers commonly raise: Ctrl-C, termination and timeouts.
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Runs the Python handlers of signals that arrive in the block after it."""
    received: list[int] = []

    def record_signal(number: int, frame: FrameType | None) -> None:
        received.append(number)

    try:
        with ExitStack() as stack:
            # Handlers run on the main thread only.
            for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
                if callable(handler := signal.getsignal(number)):
                    stack.callback(signal.signal, number, handler)
                    signal.signal(number, record_signal)
            yield
    finally:
        for received_number in received:
            signal.raise_signal(received_number)
