"""Recording a pass once, so that torch replays it alone: without Python, and without its lock, which members share.

A recording runs the model's own operations, and holds for any number of tokens and requests in one bundle. It uses
`torch.jit.trace`, which takes a second. That is deprecated, so a model that cannot be recorded simply runs as it did.
"""

import logging
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.jit import TracerWarning, optimized_execution  # type: ignore[attr-defined]
from torch.overrides import TorchFunctionMode
from transformers.modeling_outputs import CausalLMOutput

from ensembles.runtime.pool import Pool, Table
from ensembles.runtime.spans import Span
from ensembles.runtime.torch.attention import Batch, Kind, Layout
from ensembles.runtime.torch.kernels import Product
from ensembles.runtime.torch.store import KeyValues

logger = logging.getLogger(__name__)

INPUTS = ("input_ids", "position_ids", "logits_to_keep")
READS = {"item", "tolist", "numpy", "__bool__", "__int__", "__index__", "__float__"}


def capture_passes(model: Any, products: Sequence[Product]) -> None:
    """For a float32 model with batched attention on a CPU, and the products of its packed layers."""
    hooked = any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    if hooked or not type(model).__module__.startswith("transformers."):
        return  # other people's code may do more than tensors can tell
    try:
        with torch.inference_mode():
            model.forward = _Replay(model, products)
    except Exception as error:
        logger.info("The passes of %s are not captured: %s", model.name_or_path, str(error))


class _Replay:
    """Stands in for a model's `forward`."""

    def __init__(self, model: Any, products: Sequence[Product]) -> None:
        self._model = weakref.ref(model)  # a cycle would keep the weights after `close`
        example = _example([[5, 7], [11, 13]])
        with _NoReads():
            model(**example)
        self._kinds: list[Kind] = example["batch"].kinds
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`torch.jit.")
            warnings.filterwarnings("ignore", category=TracerWarning)  # about shapes, which are tried below
            root = _Root(self._recorded, [*model.parameters(), *model.buffers(), *(p.packed for p in products)])
            traced = torch.jit.trace(root, self._arguments(example), check_trace=False)
        self._recording = traced.forward
        for wrapper in (traced._actual_script_module, traced, root):  # torch leaves these in cycles too
            vars(wrapper).clear()
        for other in (_example([[17]]), _example([[3, 19, 23], [29], [31, 37]])):
            if not model(**other).logits.equal(self._replay(other)):
                raise NotImplementedError("a recording gives other logits")

    def __call__(self, **inputs: Any) -> Any:
        if all(inputs["batch"].layout(kind).is_plain for kind in set(self._kinds)):
            return CausalLMOutput(logits=self._replay(inputs))
        return self._forward(**inputs)

    def _forward(self, **inputs: Any) -> Any:
        model: Any = self._model()
        return type(model).forward(model, **inputs)

    def _replay(self, inputs: dict[str, Any]) -> Any:
        with optimized_execution(False):  # or it would compile anew for each shape
            return self._recording(*self._arguments(inputs))

    def _arguments(self, inputs: dict[str, Any]) -> tuple[Any, ...]:
        """All that changes from pass to pass."""
        layouts = tuple(tuple(inputs["batch"].layout(kind)) for kind in dict.fromkeys(self._kinds))
        return tuple(inputs[name] for name in INPUTS), layouts, tuple(map(tuple, inputs["batch"].store.layers))

    def _recorded(self, tensors: Any, layouts: Any, layers: Any) -> Any:
        by_kind = dict(zip(dict.fromkeys(self._kinds), map(Layout._make, layouts), strict=True))
        batch = Batch([], KeyValues(layers=list(layers)), kinds=self._kinds, layouts=by_kind)
        return self._forward(**dict(zip(INPUTS, tensors, strict=True)), use_cache=False, batch=batch).logits


class _Root(nn.Module):
    """Holds the weights. Any that the tracer does not find here become constants, which torch keeps for good."""

    def __init__(self, work: Callable[..., Tensor], weights: Sequence[Any]) -> None:
        super().__init__()
        self._work = work
        for index, held in enumerate(weights):
            (self.register_buffer if isinstance(held, Tensor) else self.__setattr__)(f"weights{index}", held)

    def forward(self, *arguments: Any) -> Tensor:
        return self._work(*arguments)


class _NoReads(TorchFunctionMode):
    """What Python does with a tensor's values, such as choosing experts, would be frozen in a recording."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__ in READS:
            raise NotImplementedError("its code depends on the values that it computes")
        return function(*args, **(kwargs or {}))


def _example(texts: list[list[int]]) -> dict[str, Any]:
    spans, pool = [Span(Table(), 0, tokens, []) for tokens in texts], Pool(sum(map(len, texts)))
    pool.assign(spans)
    return Batch(spans, KeyValues(pool.size)).inputs(range(len(texts)), torch.device("cpu"))
