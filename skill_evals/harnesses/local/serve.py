"""The model server's own process: settings come in on stdin, its address goes out on stdout."""

import json
import os
import sys
import threading
from typing import Any


def main() -> None:
    with os.fdopen(os.dup(1), "w") as reply:
        os.dup2(2, 1)
        import xllamacpp

        print("imported", file=reply, flush=True)
        settings = json.loads(sys.stdin.readline())
        # The pipe closes when the run ends, however it ends.
        watcher = threading.Thread(target=_exit_at_end_of_input, daemon=True)
        watcher.start()
        server = xllamacpp.Server(_configured(xllamacpp.CommonParams(), **settings))
        print(server.listening_address, file=reply)
    watcher.join()


def _exit_at_end_of_input() -> None:
    os.read(0, 1)
    os._exit(0)


def _configured(params: Any, path: str, name: str, key: str, context: int, template: str) -> Any:
    params.model.path = path
    params.model_alias = {name}
    params.chat_template = template
    params.n_ctx = context
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [key]
    params.ui = False
    params.verbosity = 1
    # Arms take turns. This makes each request look through all kept prompts, not just the last.
    params.slot_prompt_similarity = 0
    params.cache_ram_mib = 1024
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = _threads()
    return params


def _threads() -> int:
    """More threads than we may use cores slow llama.cpp down badly."""
    import psutil

    cores = max(psutil.cpu_count(logical=False) or 0, 2)
    return min(cores, len(os.sched_getaffinity(0))) if sys.platform == "linux" else cores


if __name__ == "__main__":
    main()
