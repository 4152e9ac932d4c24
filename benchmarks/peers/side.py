"""What the peers' scripts share: `script.py TASK ARGUMENT...` runs one function and prints its answer."""

import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))  # For `workloads`.


def serve(*tasks):
    import torch

    torch.set_num_threads(1)
    name, *arguments = sys.argv[1:]
    print("\n" + json.dumps({task.__name__: task for task in tasks}[name](*arguments)))


def copy_weights(source, destination):
    for given, own in zip(source.parameters(), destination, strict=True):
        own.data.copy_(given.data)
