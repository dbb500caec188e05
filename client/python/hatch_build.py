"""Compiles the repository's proto/ into the wheel, as descriptors: see convlane/_wire.py."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileSchemas(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        descriptors = f"{self._folder.name}/schemas.binpb"
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"-o{descriptors}"]
        schemas = ["proto/inference.proto", "proto/operations.proto"]
        subprocess.run(protoc + schemas, cwd=Path(self.root).parents[1], check=True)
        build_data["force_include"][descriptors] = "convlane/schemas.binpb"
