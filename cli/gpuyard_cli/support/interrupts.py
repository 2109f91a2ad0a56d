"""Ctrl-C for commands that must clean up after themselves."""

import signal


def interrupt_once() -> None:
    """The first signal to stop raises KeyboardInterrupt. Later ones must not cut the clean-up short."""

    def interrupt(*_: object) -> None:
        ignore_interrupts()
        raise KeyboardInterrupt

    for number in _STOPS:
        signal.signal(number, interrupt)


def ignore_interrupts() -> None:
    # Not SIG_IGN, which the programs that we start would inherit.
    for number in _STOPS:
        signal.signal(number, lambda *_: None)


_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
