"""A real llama-server on loopback, serving a GGUF file."""

import os
import shutil
import signal
import socket
import subprocess

import httpx

from tests.support.fakes import eventually

BINARY = os.environ.get("LLAMA_SERVER") or shutil.which("llama-server")


class LlamaServer:
    def __init__(self, path, window=1024, *, slots=2, router=False, port=0):
        """With `slots=None` it has its default slots, which share one window. A router serves the folder of `path`."""
        with socket.create_server(("127.0.0.1", port)) as free:
            port = free.getsockname()[1]
        self.url, self.port, self.path, self.window = f"http://127.0.0.1:{port}", port, path, window
        model = ["--models-dir", path.parent] if router else ["--model", path]
        sizes = ["--ctx-size", slots * window, "--parallel", slots] if slots else ["--ctx-size", window]
        exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off", "--threads", 1]
        self._command = list(map(str, [BINARY, *model, "--host", "127.0.0.1", "--port", port, *sizes, *exact]))
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        self._process = subprocess.Popen(
            self._command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
        )
        eventually(self._is_ready)

    def stop(self):
        os.killpg(self._process.pid, signal.SIGKILL)  # a router has a child for each model
        self._process.wait()

    def _is_ready(self):
        assert self._process.poll() is None, f"llama-server exited: {self._command}"
        try:
            return httpx.get(f"{self.url}/health").is_success
        except httpx.TransportError:
            return False
