"""llama-cpp-python's bare greedy loop. Each line of input is a prompt's tokens and a text to match in length.

It has a process to itself, because OpenMP's threads slow down once a process has more of them than cores.
"""

import itertools
import json
import sys

from llama_cpp import Llama

if __name__ == "__main__":
    model = Llama(**json.loads(sys.argv[1]), n_ctx=1024, verbose=False)
    for tokens, text in map(json.loads, sys.stdin):
        model.reset()
        count = len(model.tokenize(text.encode(), add_bos=False))
        print(len(list(itertools.islice(model.generate(tokens, temp=0), count))), flush=True)
