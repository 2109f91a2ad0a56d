import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_demo_script_works_on_a_fresh_clone(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    path = [folder for folder in os.get_exec_path() if not Path(folder).is_relative_to(ROOT)]
    env = os.environ | {"PATH": os.pathsep.join(path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    done = subprocess.run([tmp_path / "clone/scripts/demo"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.partition("Held-out accuracy: ")[2].split()[0]) >= 0.95
