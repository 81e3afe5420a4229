"""Small messages between the nodes of one task, as files in a folder that they share or mirror."""

import json
import os
from pathlib import Path
from typing import Any

from hpcbench.files import write_atomically


class Board:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def post(self, name: str, value: Any = None) -> None:
        write_atomically(self.folder / name, json.dumps(value))

    def names(self, prefix: str) -> list[str]:
        # Listing makes NFS look again, where asking for one name could answer from its cache.
        try:
            return sorted(name for name in os.listdir(self.folder) if name.startswith(prefix))
        except OSError:
            return []

    def read(self, name: str) -> Any:
        return json.loads((self.folder / name).read_bytes())
