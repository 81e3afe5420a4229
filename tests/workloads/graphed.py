"""A user's workload with the option `graph`, and steps that cannot be captured. Tests copy it beside a suite."""

from pathlib import Path

from hpcbench import Definition, GraphOptions, Step


class Trained(GraphOptions):
    also: str = ""


def build(options, device):
    import torch

    model, batch = torch.nn.Linear(8, 8, device=device.where), device.randn(4, 8)
    optimizer, on_host = torch.optim.Adam(model.parameters()), torch.ones(100)
    extras = {"": lambda: None, "read": lambda: batch[0, 0].item(), "host": on_host.cos_}

    def run():
        with Path(f"calls-{options.graph}{options.also}").open("a") as calls:
            calls.write(".")
        extras[options.also]()
        optimizer.zero_grad()
        (loss := model(batch).square().mean()).backward()
        optimizer.step()
        return loss.detach()

    return Step(run=(lambda: None) if options.also == "idle" else run, items=4)


definition = Definition(options=Trained, unit="samples/s", build=build)
