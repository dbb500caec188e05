"""licences.py FOLDER FILE...: copies the licences of the conda packages that hold those files."""

import json
import os
import shutil
import sys
from pathlib import Path


def copy_licences(prefix: Path, files: list[str], folder: Path) -> None:
    wanted = {str(Path(file).resolve().relative_to(prefix.resolve())) for file in files}
    for record in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if wanted.isdisjoint(package["files"]):
            continue
        wanted.difference_update(package["files"])
        target = folder / package["name"]
        target.mkdir(parents=True, exist_ok=True)
        (target / "PACKAGE").write_text("{name} {version}: {license}\n".format(**package))
        # GCC's libraries install their text. The others leave it in the package manager's cache.
        installed = [name for name in package["files"] if name.startswith("share/licenses/")]
        for name in installed:
            shutil.copy(prefix / name, target)
        if not installed:
            texts = Path(package["extracted_package_dir"], "info/licenses")
            shutil.copytree(texts, target, dirs_exist_ok=True)
    if wanted:
        sys.exit(f"No package holds {', '.join(sorted(wanted))}")


if __name__ == "__main__":
    copy_licences(Path(os.environ["CONDA_PREFIX"]), sys.argv[2:], Path(sys.argv[1]))
