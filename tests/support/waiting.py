import time


def eventually(condition, timeout=90):
    """What `condition` returns once it is truthy. The timeout only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return found
