"""Modules that programs and pickles know by an earlier path."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "adapter": "adapters.ptoco",
    "config": "ptoco.config",
    "ensemble": "ptoco.ensemble",
    "evaluation.files": "rows.files",
    "evaluation.intervals": "scoring.intervals",
    "evaluation.remembering": "members.remembering",
    "evaluation.scoring": "scoring.text",
    "members.connection": "members.servers.connection",
    "members.llamacpp": "members.servers.llamacpp",
    "members.pretrained": "members.tokens.pretrained",
    "members.server": "members.servers.server",
    "members.servers.calls": "members.servers.errand",
    "members.vllm": "members.servers.vllm",
    "members.vocabulary": "members.tokens.vocabulary",
    "pedal.fitting.trial": "pedal.fitting.tryout",
    "prefixes": "runtime.prefixes",
    "ptoco.voter": "ptoco.player",
    "runtime.torch.memory": "runtime.memory",
    "terminal": "cli.terminal",
}
RENAMED = {
    "members.servers.calls": {"Call": "Errand"},
    "pedal.fitting.trial": {"Trial": "Tryout"},
    "ptoco.voter": {"Voter": "Player"},
}


class MovedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        package, _dot, module = name.partition(".")
        return ModuleSpec(name, self) if package == "ensembles" and module in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.partition(".")[2]
        sys.modules[module.__name__] = moved = importlib.import_module(f"ensembles.{MOVED[old]}")
        for was, name in RENAMED.get(old, {}).items():
            setattr(moved, was, getattr(moved, name))


sys.meta_path.append(MovedModules())
