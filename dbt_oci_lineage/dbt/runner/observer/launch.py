"""Runs dbt's own launcher with the observer on its path, for a Python that ignores PYTHONPATH."""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    folder = Path(sys.argv.pop(0)).resolve().parent
    if Path(sys.path[0]) == folder:  # Python puts a script's folder first, except under -I
        sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    sys.path.append(str(folder))
    runpy.run_path(sys.argv[0], run_name="__main__")
