"""The set-up and the training loop that the scripts for the shipped networks share."""

import argparse
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

WARMING, REPORTED = 30, 500
"""The learning rates rise for `WARMING` steps, and the mean loss is printed every `REPORTED`."""


def start(description: str, usual_steps: int) -> int:
    """Make PyTorch repeatable, and return the number of steps that the command line asks for."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=usual_steps)
    torch.set_num_threads(1)  # The order of a sum would follow the number of threads.
    torch.set_flush_denormal(True)
    return parser.parse_args().steps


def optimise(
    optimisers: Sequence[Optimizer], backward: Callable[[], Tensor], steps: int, cooling: float
) -> None:
    """Train for some steps. The learning rates fall to 0 over the last share `cooling` of them.

    `backward` computes the gradients of one batch, and returns its loss or losses.
    """
    history = []
    for step in range(steps):
        history.append(backward().tolist())
        share = min((step + 1) / WARMING, 1, (1 - step / steps) / cooling)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = share * optimiser.defaults["lr"]
            optimiser.step()
            optimiser.zero_grad()
        if len(history) % REPORTED == 0:
            loss = np.mean(history[-REPORTED:], axis=0).round(4)
            print(f"step {len(history)}: loss {loss}", flush=True)
