import time


def eventually(condition, timeout=90):
    """What `condition` returns once it is truthy. The timeout only keeps a broken test from hanging."""
    deadline, pause = time.monotonic() + timeout, 0.05
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(pause)
        pause = min(pause * 1.1, 0.2)  # Asking takes processor time from what is awaited.
    return found
