"""Sends results to Weights & Biases. Its own variables, such as WANDB_MODE=offline, apply."""

import os
from typing import Any

from hpcbench.errors import UserError


def require_wandb() -> Any:
    try:
        import wandb

        # A run leaves a folder named wandb, which Python would take for the package.
        wandb.init  # noqa: B018
    except (ImportError, AttributeError):
        raise UserError('--wandb needs the wandb package. In the checkout: pip install ".[wandb]"') from None
    return wandb


def sync(name: str, config: dict[str, Any], results: dict[str, float | None]) -> None:
    """One W&B run. A missing result is left out."""
    wandb = require_wandb()
    project = os.environ.get("WANDB_PROJECT") or "hpcbench"
    try:
        with wandb.init(project=project, name=name, config=config, settings={"console": "off"}) as run:
            run.log({key: value for key, value in results.items() if value is not None})
    except wandb.Error as error:
        raise UserError(
            f"Weights & Biases refused the results: {str(error).rstrip('.')}. "
            "Run `wandb login`, or set WANDB_MODE=offline and use `wandb sync` later."
        ) from None
