"""Keeping attention off cuDNN, which builds a plan for each new shape, on each thread, and never frees it."""

import torch

from ensembles.runtime.forks import Lock


class _WithoutCudnn:
    """torch has one switch for the process, so the first pass to start turns it off and the last to end restores it."""

    def __init__(self) -> None:
        self._lock, self._passes, self._was_on = Lock(), 0, False

    def __enter__(self) -> None:
        with self._lock:
            if not self._passes:
                self._was_on = torch.backends.cuda.cudnn_sdp_enabled()
                torch.backends.cuda.enable_cudnn_sdp(False)
            self._passes += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._passes -= 1
            if not self._passes:
                torch.backends.cuda.enable_cudnn_sdp(self._was_on)


WITHOUT_CUDNN = _WithoutCudnn()
