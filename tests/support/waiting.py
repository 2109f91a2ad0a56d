import time


def eventually(look, timeout=90):
    """What `look` returns once it is truthy. The timeout only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout
    while not (found := look()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return found
