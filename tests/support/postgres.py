import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from gpuyard_devnet.processes import free_port


@contextmanager
def postgres_server():
    """Debian's PostgreSQL on loopback. Yields its URL, less a database."""
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    folder = Path(tempfile.mkdtemp(prefix="postgres-"))
    owner = {"user": "postgres"} if os.geteuid() == 0 else {}  # It refuses root.
    if owner:
        shutil.chown(folder, "postgres")

    def run(program, *arguments):
        subprocess.run(
            [programs / program, "-D", folder, *arguments],
            check=True,
            cwd="/",
            stdout=subprocess.DEVNULL,
            **owner,
        )

    try:
        run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "-l", folder / "log", "-w", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F", "start")
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
    finally:
        shutil.rmtree(folder)
