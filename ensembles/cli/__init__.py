"""The `ensembles` command."""

from ensembles.cli.main import app

__all__ = ["app"]
