"""Handling of the signals that stop a run: SIGINT (Ctrl-C), SIGTERM and SIGHUP."""

import atexit
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Terminated(KeyboardInterrupt):
    """The process has received SIGTERM."""


@contextmanager
def interrupt_on_stop_signals() -> Iterator[None]:
    """Raise `KeyboardInterrupt` for SIGTERM and SIGHUP too, so that they finalize the outputs as Ctrl-C does.

    If `Terminated` leaves the block, the process exits by SIGTERM after its cleanup. A service manager
    treats that as a clean stop, and a script can still tell that the work is unfinished.
    """
    was_terminated = False
    atexit.register(_exit_by_sigterm)  # now, so that it runs after the exit handlers that the block registers
    try:
        with _install_handler(_raise_interrupt):
            yield
    except Terminated:
        was_terminated = True
        raise
    finally:
        if not was_terminated:
            atexit.unregister(_exit_by_sigterm)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Defer the first stop signal to the end of the block. A second interrupts it, in case it hangs."""
    deferred_signals: list[int] = []

    def defer(signal_number: int, frame: FrameType | None) -> None:
        if deferred_signals:
            _raise_interrupt(signal_number, frame)
        deferred_signals.append(signal_number)

    with _install_handler(defer):
        yield
    if deferred_signals:
        signal.raise_signal(deferred_signals[0])


@contextmanager
def preserve_signal_handlers() -> Iterator[None]:
    """Restore the handlers of the stop signals after the block, in which a library may replace them."""
    previous_handlers = {signal_number: signal.getsignal(signal_number) for signal_number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for signal_number, handler in previous_handlers.items():
            if signal.getsignal(signal_number) != handler:
                signal.signal(signal_number, handler)


@contextmanager
def _install_handler(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Handle the stop signals with `handler` in the block. One that is ignored, as under nohup, stays so."""
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():  # Only the main thread receives signals.
        for signal_number in _STOP_SIGNALS:
            if signal.getsignal(signal_number) not in (signal.SIG_IGN, None):
                previous_handlers[signal_number] = signal.signal(signal_number, handler)
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)


def _raise_interrupt(signal_number: int, _frame: FrameType | None) -> None:
    raise Terminated if signal_number == signal.SIGTERM else KeyboardInterrupt


def _exit_by_sigterm() -> None:
    with suppress(OSError):
        sys.stdout.flush()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)
