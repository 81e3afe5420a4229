"""`hpcbench.benchmark` against a bare loop, and against one that reloads the weights in every step."""

import contextlib
import copy
import io

import torch
import torch.nn.functional as F
from torch import nn

import hpcbench
from benchmarks._harness import Goals
from benchmarks._pairs import bare_rate, ratio_of, steady_this_process

BATCH, SIZE, BATCHES = 32, 32, 10


def small_vgg() -> nn.Module:
    """Like VGG, most of its weights are in the last layers. It is small, so that there can be many pairs."""
    features = [nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    features += [nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(2048, 256), nn.ReLU(), nn.Linear(256, 1000))


def own_loop_rate(original: nn.Module, reload: bool) -> float:
    """The same training step, written out by hand."""
    model = copy.deepcopy(original).to(memory_format=torch.channels_last)
    images = torch.randn(BATCH, 3, SIZE, SIZE).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(1000, (BATCH,))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, weight_decay=5e-5, fused=True)
    weights = copy.deepcopy(model.state_dict())

    def run() -> None:
        if reload:
            model.load_state_dict(weights)
        F.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    # As long as benchmark()'s own warm-up.
    bare_rate(run, 2 * BATCHES)
    return BATCH * bare_rate(run, BATCHES)


def main() -> None:
    torch.set_num_threads(1)
    steady_this_process()
    model, goals = small_vgg(), Goals()

    def reported() -> float:
        with contextlib.redirect_stderr(io.StringIO()):
            seconds, samples = hpcbench.benchmark(model, BATCH, n_batches=BATCHES, size=SIZE, dev="cpu")
        return samples / seconds

    bare = ratio_of(reported, lambda: own_loop_rate(model, reload=False), pairs=100)
    goals.check("benchmark()'s rate / a bare loop's", bare, least=0.99, most=1.01)
    reloading = ratio_of(reported, lambda: own_loop_rate(model, reload=True), pairs=20)
    goals.check("benchmark()'s rate / that of a loop that reloads the weights", reloading, least=1.01)
    goals.finish()


if __name__ == "__main__":
    main()
