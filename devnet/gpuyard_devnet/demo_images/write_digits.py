"""The demo's data step: split the handwritten digits into train.csv and test.csv. See CREDIT.md."""

import gzip
import random
import shutil
import sys
from pathlib import Path

SEED = 0
HELD_OUT = 0.2


def main(data: Path = Path("/data")) -> None:
    here = Path(__file__).parent
    rows = gzip.decompress((here / "digits.csv.gz").read_bytes()).decode().splitlines(keepends=True)
    print(f"Read {len(rows)} handwritten digits (E. Alpaydin and C. Kaynak, UCI, CC BY 4.0)")
    random.Random(SEED).shuffle(rows)
    cut = round(len(rows) * HELD_OUT)
    data.mkdir(exist_ok=True)
    for name, part in (("train.csv", rows[cut:]), ("test.csv", rows[:cut])):
        (data / name).write_text("".join(part))
        print(f"Wrote {len(part)} rows to {data / name}")
    shutil.copyfile(here / "CREDIT.md", data / "CREDIT.md")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
