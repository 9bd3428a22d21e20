import json

import pytest
from typer.testing import CliRunner

from rubick_opt.cli import app
from rubick_opt.performance import ModelShape, ProfileGrid, load_calibration, profile, read_runs, settings_of

torch = pytest.importorskip("torch")
pytest.importorskip("psutil")

SMALL = ModelShape(2, 64, 4, 128, 100, 32, kv_heads=2, gated=True)
SHAPES = [
    SMALL,
    SMALL.replace(gated=False, biases="all", tied_embeddings=True),
    SMALL.replace(layers=4, decoder_layers=2, causal=False),
    SMALL.replace(experts=4, experts_per_token=2, shared_feed_forward=32, dense_layers=[0]),
]


@pytest.mark.parametrize("shape", SHAPES)
def test_the_timed_network_has_the_parameters_and_flops_that_the_model_counts(shape):
    from torch.utils.flop_counter import FlopCounterMode

    from rubick_opt.performance.shapes import layers_of
    from rubick_opt.performance.transformer import Shard

    network = Shard(shape)
    assert sum(weight.numel() for weight in network.parameters()) == shape.parameters
    with FlopCounterMode(display=False) as counter:
        loss = network(2, 32)
    counted = sum(flops for op, flops in counter.get_flop_counts()["Global"].items() if "mm" in str(op))
    assert counted == pytest.approx(64 * (layers_of(shape).flops.sum() + 2 * shape.embedding_parameters), rel=0.03)
    loss.backward()
    assert all(weight.grad is not None for weight in network.parameters())


@pytest.mark.parametrize("shape", [*SHAPES, SMALL.replace(vocabulary=0)])
def test_checkpointing_leaves_a_shards_gradients_unchanged(shape):
    from rubick_opt.performance.transformer import Shard

    gradients = []
    for checkpointing in (False, True):
        torch.manual_seed(0)
        network = Shard(shape, 2, checkpointing)
        network(1, 8).backward()
        gradients.append(network.layers[0].attention.query.weight.grad)
    assert gradients[0].shape == (32, 64) and torch.allclose(*gradients)


def test_running_out_of_memory_costs_no_other_setting():
    grid = ProfileGrid((1, 100_000, 200_000), (32,), (1,), (False,), (0, 2))
    runs = list(profile(SMALL, settings_of(SMALL, "CPU", grid), "cpu", steps=1, memory_limit_gb=1))
    assert [run.seconds is not None for run in runs] == [True, False, False] * 2


def test_what_the_command_writes_can_be_calibrated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.json").write_text(json.dumps({"n_layer": 4, "n_embd": 128, "n_head": 4, "vocab_size": 500}))
    arguments = "profile m.json --device cpu --steps 1 --sequence-length 128 --checkpointing off --layers 2"
    for more in ("--micro-batch 1,32 --tp 1", "--micro-batch 1 --tp 2"):
        assert CliRunner().invoke(app, f"{arguments} {more}").exit_code == 0
    small, large, shard = read_runs("runs.csv").runs["m.json"]
    assert large.memory_gb > small.memory_gb and (shard.shard_only, shard.layers) == (True, 2)
    assert CliRunner().invoke(app, "calibrate runs.csv").exit_code == 0
    assert list(load_calibration("runs.calibration.json").gpus) == ["CPU"]
    plans = [
        CliRunner().invoke(app, f"plan m.json --gpu H100 --json {more}").stdout
        for more in ("", "--calibration runs.calibration.json")
    ]
    assert plans[0] == plans[1]  # a CPU says nothing about a GPU
