"""licences.py FOLDER FILE...: copies the licences of the conda packages that hold those files."""

import json
import os
import shutil
import sys
from pathlib import Path

# Packages whose licence text only another one of their family holds.
TEXT_HOLDERS = {"libfreetype6": "freetype"}


def copy_licences(prefix: Path, files: list[str], folder: Path) -> None:
    wanted = {str(Path(file).resolve().relative_to(prefix.resolve())) for file in files}
    records = [json.loads(path.read_text()) for path in sorted(prefix.glob("conda-meta/*.json"))]
    packages = {record["name"]: record for record in records}
    for package in records:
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
            holder = packages[TEXT_HOLDERS.get(package["name"], package["name"])]
            texts = Path(holder["extracted_package_dir"], "info/licenses")
            shutil.copytree(texts, target, dirs_exist_ok=True)
    if wanted:
        sys.exit(f"No package holds {', '.join(sorted(wanted))}")


if __name__ == "__main__":
    copy_licences(Path(os.environ["CONDA_PREFIX"]), sys.argv[2:], Path(sys.argv[1]))
