from itertools import pairwise
from statistics import fmean, stdev

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from hpcbench.errors import BenchmarkFailed, UserError
from hpcbench.measure.device import Device
from hpcbench.workloads.builtin.serving import step as serving
from hpcbench.workloads.builtin.serving.server import Request, Server, latencies, poisson_arrivals
from hpcbench.workloads.common.decoders import SMALL_LLAMA
from hpcbench.workloads.common.engine import Engine
from tests.workloads.support import build, find, result_of

PREFILL_S, DECODE_S = 0.05, 0.01


def row(**options):
    return find("llama3-8b-serve", "generative", **options)


class Timed:
    """An engine, and a clock that only its work and sleeping move."""

    def __init__(self, slots, engine=None):
        self.slots, self.engine, self.now, self.sizes = slots, engine, 0.0, []

    def prefill(self, slot, prompt):
        self.now += PREFILL_S
        return self.engine.prefill(slot, prompt) if self.engine else 0

    def decode(self, slots):
        self.now += DECODE_S
        self.sizes.append(slots)
        return self.engine.decode(slots) if self.engine else torch.zeros(slots)

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds + 1e-12

    def serve(self, requests):
        Server(self, clock=self).serve(requests)
        return requests


def small_model(kind="llama", **more):
    torch.manual_seed(0)
    # Weights this large make each token depend on all before it, and on their positions.
    settings = SMALL_LLAMA.settings() | {"initializer_range": 0.5, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(kind, **settings, **more)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        if "bias" in name or "norm" in name:
            parameter.data.add_(torch.randn_like(parameter) / 4)
    return model


@pytest.mark.parametrize(
    ("kind", "more"),
    [("llama", {}), ("llama", {"attention_bias": True, "mlp_bias": True}), ("qwen2", {}), ("qwen3", {})],
)
def test_its_greedy_tokens_are_those_of_generate_as_requests_come_and_go(kind, more):
    model, prompts = small_model(kind, **more), Device().randint(0, 128, 9, 6)
    # The long one keeps slots running idle beside it, to the cache's end.
    lengths, arrivals = (5, 2, 58, 7, 3, 58, 4, 10, 6), (0, 0, 0, 0, 0.1, 0.3, 0.5, 2, 2.07)
    timed = Timed(3, Engine(small_model(kind, **more), Device(), slots=3, prompt_tokens=6, new_tokens=58))
    served = timed.serve(list(map(Request, prompts, lengths, arrivals)))
    for request in served:
        prompt = request.prompt[None]
        wanted = model.generate(prompt, max_new_tokens=request.length, do_sample=False)
        assert request.tokens == wanted[0, 6:].tolist()
    assert set(timed.sizes) == {1, 2, 3} and len({t for request in served for t in request.tokens}) > 25


def test_a_request_joins_those_running_and_its_wait_for_a_slot_counts():
    first, second, third = Timed(2).serve(
        [Request(None, 11), Request(None, 3, 0.075), Request(None, 2, 0.08)]
    )
    # The second is read after the step during which it came. The third waits until the second has ended.
    assert [each.first_token_at for each in (first, second, third)] == pytest.approx([0.05, 0.13, 0.2])
    assert [each.last_token_at for each in (first, second, third)] == pytest.approx([0.25, 0.15, 0.21])
    assert latencies([first, second, third]) == pytest.approx(
        {"ttft_p50_s": 0.055, "ttft_p99_s": 0.1187, "tpot_p50_s": 0.01, "tpot_p99_s": 0.0198}
    )


def test_latency_rises_with_load():
    most = 1 / (PREFILL_S + 19 * DECODE_S / 8)
    light, heavy, too_much = (
        latencies(Timed(8).serve([Request(None, 20, at) for at in poisson_arrivals(300, load * most)]))
        for load in (0.1, 0.75, 1.5)
    )
    assert light["ttft_p50_s"] == pytest.approx(PREFILL_S) and light["tpot_p50_s"] == pytest.approx(DECODE_S)
    assert light["ttft_p99_s"] < heavy["ttft_p99_s"] < too_much["ttft_p99_s"] / 5


@given(st.integers(1, 300), st.floats(0.01, 1e5))
def test_arrivals_are_seeded_and_have_the_rate_asked_for(count, rate):
    times = poisson_arrivals(count, rate)
    assert times == sorted(times) == poisson_arrivals(count, rate)
    assert len(times) / times[-1] == pytest.approx(rate)


def test_the_gaps_between_arrivals_are_exponential():
    gaps = [b - a for a, b in pairwise(poisson_arrivals(5000, 10))]
    assert stdev(gaps) == pytest.approx(fmean(gaps), rel=0.05)


@given(st.integers(1, 20), st.integers(2, 20))
def test_each_step_at_full_load_makes_the_tokens_that_it_counts(slots, new_tokens):
    options = row(tiny=False).options.model_copy(update={"batch_size": slots, "new_tokens": new_tokens})
    timed = Timed(slots)
    run = serving._at_full_load(Server(timed, timed), iter(int, 1), options)
    for _ in range(3):
        timed.now, timed.sizes = 0.0, []
        run()
        assert timed.sizes == [slots] * (new_tokens - 1)
        assert timed.now == pytest.approx(slots * PREFILL_S + (new_tokens - 1) * DECODE_S)


def test_it_reports_latencies_at_three_quarters_of_full_load_and_a_curve(tmp_path):
    result = result_of(row(precision="fp32"), tmp_path)
    curve, metrics = result["curves"]["load"], result["metrics"]
    assert curve.pop("load_pct") == [25, 50, 75, 100] and "tflops" not in metrics
    assert {name: points[2] for name, points in curve.items()}.items() <= metrics.items()
    assert metrics["requests_per_s"] == pytest.approx(0.75 * result["perf"] / 4)
    assert (
        0 < metrics["ttft_p50_s"] <= metrics["ttft_p99_s"]
        and 0 < metrics["tpot_p50_s"] <= metrics["tpot_p99_s"]
    )


def test_a_stated_rate_of_requests_is_the_one_reported(tmp_path):
    small = {"miniature": "true", "prompt_tokens": 4, "new_tokens": 2, "batch_size": 2, "requests": 4}
    result = result_of(row(tiny=False, request_rate=50, precision="fp32", **small), tmp_path)
    assert result["metrics"]["requests_per_s"] == 50


def test_nan_fails_it():
    model = small_model()
    engine = Engine(model, Device(), slots=1, prompt_tokens=2, new_tokens=2)
    engine.prefill(0, torch.tensor([1, 2]))
    engine.verify()
    model.model.norm.weight.data[0] = torch.nan
    engine.decode(1)
    with pytest.raises(BenchmarkFailed, match="nan"):
        engine.verify()


def test_an_architecture_that_it_would_run_wrongly_is_refused():
    with pytest.raises(UserError, match="this is gemma2"):
        build(row(model="gemma2"))
