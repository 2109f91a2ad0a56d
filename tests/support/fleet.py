"""A provider on the tests' Kubernetes."""

from support.kubernetes import PAPER_GPU
from support.status_lines import parse_lines
from support.waiting import eventually

# It counts, and saves its count when told to stop. It ends once it has resumed and counted on.
COUNTER = """
n=$(cat /checkpoint/n 2>/dev/null || echo 0); from=$n; echo "from $n"
trap 'echo $n >/checkpoint/n; echo "saved $n"; exit 0' TERM
until [ $from != 0 ] && [ $n -gt $((from + 3)) ]; do n=$((n + 1)); sleep 0.2; done
echo $from >/output/from
"""


class Fleet:
    def __init__(self, yard, cli, cluster, *, network="trusted", fleet=None, **settings):
        self.cluster, self._cli = cluster, cli
        fleet = cluster.settings | {"gpu_resource": PAPER_GPU} | (fleet or {})
        self.daemon = yard.add_daemon(
            clusters=0, price=1000, fleet=fleet, jobs={"network": network}, **settings
        )
        self.kinds = set()

    def command(self, *arguments):
        return self._cli("provider", *arguments, "--config", self.daemon.config)

    def records(self, kind, **fields):
        answer = self.command("status", "--format", "lines")
        records = parse_lines(answer.out) if answer.code == 0 else []
        self.kinds |= {one["kind"] for one in records}
        return [one for one in records if one["kind"] == kind and fields.items() <= one.items()]

    def shows(self, kind, **fields):
        return eventually(lambda: self.records(kind, **fields), 150)[0]

    def is_left_clean(self):
        return eventually(lambda: not self.cluster.leftovers() and not any(self.daemon.state.glob("data/*")))


def prints(job, words):
    return eventually(lambda: job.status().status == "training" and words in "\n".join(job.logs()), 300)
