"""Running a peer that is an R package."""

import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np


def run_r_script(package: str, rows: np.ndarray, *arguments: object) -> list[float] | None:
    """Run `libraries/PACKAGE.R` on `rows`, and return the numbers that it prints.

    The result is None if `Rscript` is not on the path, or does not have the package.
    """
    check = ["Rscript", "-e", f"library({package})"]
    if not shutil.which("Rscript") or subprocess.run(check, capture_output=True).returncode:
        return None
    script = Path(__file__).parent / "libraries" / f"{package}.R"
    with TemporaryDirectory() as directory:
        np.savetxt(path := Path(directory, "rows.csv"), rows, delimiter=",")
        command = ["Rscript", str(script), str(path), *map(str, arguments)]
        output = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    return list(map(float, output.split()))
