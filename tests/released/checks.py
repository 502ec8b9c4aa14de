"""The checks that every release gets, on its own lists and files."""

import importlib
import json

import typer

from ensembles import cli


def missing_names(module, names):
    return set(names.split()) - set(dir(importlib.import_module(module)))


def missing_flags(command, flags):
    parameters = typer.main.get_command(cli.app).commands[command].params
    return set(flags.split()) - {flag for one in parameters for flag in (*one.opts, *one.secondary_opts)}


def read(path):
    return json.loads(path.read_text())


def saved_again(opened, folder):
    opened.save_config(path=folder / "again.json")
    return read(folder / "again.json")


def same_methods(results, summary):
    """Only the stored keys count, since a release may add some."""
    stored = read(summary)["methods"]
    pairs = zip(results.to_json()["methods"], stored, strict=True)
    return [{key: now[key] for key in then} for now, then in pairs] == stored
