"""What each job does. It follows from the job's mark alone, so the audit knows what to expect."""

import re
from dataclasses import dataclass

TIME_LIMIT = 15
WIDE_EVERY, WIDTH = 500, 20_000  # Wider than the pieces in which an engine stores a line.
_STOPPED = ("time_limit", "cancelled")
_ENDS = {1: "time_limit", 2: "cancelled", 3: "job_failed"}
_PRINTING = """\
n=0; stop=; {trap}
echo {mark} $GPUYARD_ATTEMPT >> /output/mark
rm -f /checkpoint/last; echo {mark} $GPUYARD_ATTEMPT > /checkpoint/mark
while [ $n = 0 ] || {{ [ -z "$stop" ] && [ $n -lt {lines} ]; }}; do
  n=$((n + 1)); pad=
  [ $((n % {wide_every})) != 0 ] || pad=$(printf %0{width}d 0)
  echo "out $GPUYARD_ATTEMPT $n$pad."; echo "err $GPUYARD_ATTEMPT $n." >&2
  [ $((n % {burst})) != 0 ] || {{ sleep {pause} || true; }} 2>/dev/null
done
echo $n > /output/last; echo $n > /checkpoint/last; echo "last $GPUYARD_ATTEMPT $n."
exit {code}
"""


@dataclass(frozen=True)
class Plan:
    """`end` is the reason with which it must end. It prints `lines` lines on each stream, or until a stop."""

    mark: int
    end: str
    lines: int | None
    burst: int
    pause: float
    has_data: bool

    @classmethod
    def of(cls, mark):
        end, has_data = _ENDS.get(mark % 17, "finished"), mark % 5 in (0, 2)
        if end in _STOPPED:
            return cls(mark, end, None, 20, 0.4, has_data)
        if mark % 7 == 4:
            return cls(mark, end, 1500, 100, 0.3, has_data)
        return cls(mark, end, 6, 3, (0, 0, 0.3)[mark % 3], has_data)

    @property
    def time_limit(self):
        return TIME_LIMIT if self.end == "time_limit" else 3600

    @property
    def data_command(self):
        return "sleep 0.3" if self.has_data else None

    @property
    def command(self):
        own = {"lines": self.lines or 10**9, "trap": "" if self.lines else "trap stop=1 TERM"}
        code = 3 if self.end == "job_failed" else 0
        return _PRINTING.format(**vars(self) | own, code=code, wide_every=WIDE_EVERY, width=WIDTH)


def mark_in(command):
    return int(re.search(r"echo (\d+)", command)[1])


def line_of(stream, attempt, number):
    pad = "0" * WIDTH if stream == "out" and number % WIDE_EVERY == 0 else ""
    return f"{stream} {attempt} {number}{pad}."
