"""A transformers model's files: in a user's folder, or fetched so that compute nodes need no network."""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpcbench.errors import UserError
from hpcbench.inputs.yaml_text import read_text
from hpcbench.workloads.datasets.supplied import Supplied
from hpcbench.workloads.definition import Place

_OURS = ".made-by-hpcbench"
_COMPLETE = ".complete"


class ModelFolder(Supplied):
    @classmethod
    def of_user(cls, path: Path, place: Place) -> "ModelFolder":
        folder = cls(path)
        if not folder.config_file.is_file():
            raise UserError(
                f"{place.benchmark}.options.model: {path} is not a config file, or a folder with config.json."
            )
        folder.read_config()
        return folder

    @property
    def config_file(self) -> Path:
        return self.path if self.path.is_file() else self.path / "config.json"

    def read_config(self) -> dict[str, Any]:
        try:
            config = json.loads(read_text(self.config_file))
        except (ValueError, RecursionError) as error:
            raise UserError(f"{self.config_file}: not valid JSON: {error}.") from None
        if not isinstance(config, dict) or not isinstance(config.get("model_type"), str):
            raise UserError(f'{self.config_file}: "model_type" is missing. Give one such as "gpt2".')
        return config


class HubModel(ModelFolder):
    needs_network = True

    def __init__(self, data_dir: Path, model: str, weights: bool) -> None:
        super().__init__(data_dir / ("hub-weights" if weights else "hub-configs") / model.replace("/", "--"))
        self._model, self._weights = model, weights

    @staticmethod
    def is_id(name: str) -> bool:
        return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII)) and not name.endswith(".json")

    def missing_bytes(self) -> int:
        """The size is not known without the network, so 1 stands for any."""
        return 0 if (self.path / _COMPLETE).exists() else 1

    def generate(self, advance: Callable[[int], None], workers: int) -> None:
        from huggingface_hub import snapshot_download

        if not self.missing_bytes():
            return
        if self.path.exists() and not (self.path / _OURS).exists() and any(self.path.iterdir()):
            raise UserError(f"{self.path} holds files that hpcbench did not make. Move them away.")
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / _OURS).touch()
        # Only safetensors, since a pickle can run code.
        wanted = ["config.json", *(["model*.safetensors*"] if self._weights else [])]
        try:
            snapshot_download(self._model, local_dir=self.path, allow_patterns=wanted)
        except Exception as error:  # noqa: BLE001 - the client lets its HTTP library's errors through
            reason = str(error).strip().partition("\n")[0]
            raise UserError(
                f'"{self._model}" cannot be fetched from the Hub: {reason} '
                "Check the name, and run `hpcbench prepare` on a machine with a network."
            ) from None
        for pattern in wanted:
            if not any(self.path.glob(pattern)):
                raise UserError(f'"{self._model}" has no {pattern} on the Hub. Save it in a folder instead.')
        (self.path / _COMPLETE).touch()
        advance(1)

    def remove(self) -> int:
        if not (self.path / _OURS).exists():
            return 0
        freed = sum(file.stat().st_size for file in self.path.rglob("*") if file.is_file())
        shutil.rmtree(self.path)
        return freed
