import json

import pytest

from rubick_opt import InstanceError
from rubick_opt.performance import MODEL_NAMES, find_gpu, find_model
from rubick_opt.performance.hardware import own_gpus
from rubick_opt.performance.hugging_face import shape_from_config

PUBLISHED_MILLIONS = {
    **{"vit-base": 86.4, "vit-large": 304.4, "vit-huge": 632.4, "bert-base": 109.5, "bert-large": 335.1},
    **{"roberta-base": 124.6, "roberta-large": 355.4, "gpt2": 124.4, "gpt2-medium": 354.8, "gpt2-large": 774},
    **{"gpt2-xl": 1557.6, "t5-small": 60.5, "t5-base": 222.9, "t5-large": 737.7, "t5-3b": 2851.6, "t5-11b": 11307},
    **{"llama-30b": 32529, "llama-2-7b": 6738, "llama-2-13b": 13016, "llama-2-70b": 68977, "llama-3-8b": 8030},
    **{"llama-3-70b": 70554, "llama-3.1-8b": 8030, "llama-3.1-70b": 70554, "llama-3.1-405b": 405853},
    **{"llama-3.2-1b": 1236, "llama-3.2-3b": 3213, "qwen2.5-0.5b": 494, "qwen2.5-7b": 7616, "qwen2.5-14b": 14770},
    **{"qwen2.5-32b": 32764, "qwen2.5-72b": 72706, "qwen3-8b": 8191, "qwen3-32b": 32762, "qwen3-30b-a3b": 30532},
    **{"qwen3-235b-a22b": 235094, "mistral-7b": 7242, "mixtral-8x7b": 46703, "mixtral-8x22b": 140621},
}


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_parameter_counts_agree_with_the_published_ones(name):
    assert find_model(name).parameters / 1e6 == pytest.approx(PUBLISHED_MILLIONS[name], rel=1e-3)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {"num_key_value_heads": 8, "head_dim": 64}),
        *((family, {}) for family in ("mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "gemma", "gemma2", "phi3")),
        *((family, {}) for family in ("gpt2", "opt", "gpt_neox", "gptj", "bloom", "falcon", "mpt", "starcoder2")),
        *((family, {}) for family in ("bert", "roberta", "distilbert", "vit", "t5", "bart")),
        ("qwen2_moe", {"decoder_sparse_step": 2, "mlp_only_layers": [1]}),
        ("t5", {"feed_forward_proj": "gated-gelu", "num_decoder_layers": 2}),
    ],
)
def test_parameter_counts_agree_with_transformers(family, changes):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = transformers.AutoConfig.for_model(family, **changes)
    shape = shape_from_config(json.loads(config.to_json_string()))
    with torch.device("meta"):
        model = (transformers.AutoModelForCausalLM if shape.causal else transformers.AutoModel).from_config(config)
    assert shape.parameters == pytest.approx(sum(weight.numel() for weight in model.parameters()), rel=0.01)


@pytest.mark.parametrize("spelling", ["Llama-2-7B", "llama2_7b", "meta-llama/Llama-2-7b-chat-hf"])
def test_a_model_is_found_by_its_usual_spellings(spelling):
    assert find_model(spelling) == find_model("llama-2-7b")


def test_a_config_file_or_its_folder_gives_a_shape(tmp_path):
    config = {"model_type": "gpt2", "n_embd": 768, "n_layer": 12, "n_head": 12, "n_inner": None, "vocab_size": 50257}
    (tmp_path / "config.json").write_text(json.dumps(config | {"n_positions": 1024}))
    assert find_model(str(tmp_path)) == find_model("config.json", folder=tmp_path) == find_model("gpt2")
    assert find_model("config.json", {"config.json": find_model("t5-3b")}, tmp_path) == find_model("gpt2")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "resnet"}, "num_hidden_layers: this field is required"),
        ({"n_layer": "two"}, "n_layer: expected a whole number"),
        ({"n_layer": 2, "n_embd": 10, "n_head": 3, "vocab_size": 9}, "3 heads do not divide the width 10"),
        ({"n_layer": 9999, "n_embd": 8, "n_head": 2, "vocab_size": 9}, "limit of 256"),
    ],
)
def test_a_bad_config_names_the_file_and_the_cause(tmp_path, config, message):
    (tmp_path / "bad.json").write_text(json.dumps(config))
    with pytest.raises(InstanceError, match=f"bad.json: .*{message}"):
        find_model("bad.json", folder=tmp_path)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("NVIDIA-A100-SXM4-80GB", "A100-80GB"),
        ("NVIDIA A100 80GB PCIe", "A100-PCIE-80GB"),
        ("a100_40gb", "A100-40GB"),
        ("A100", "A100-40GB"),
        ("nvidia-tesla-v100", "V100-16GB"),
        ("Tesla V100-SXM2-32GB", "V100-32GB"),
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("NVIDIA-H100-NVL", "H100-NVL"),
        ("NVIDIA GH200 480GB", "GH200"),
        ("Tesla-T4", "T4"),
        ("NVIDIA-A10G", "A10G"),
        ("NVIDIA GeForce RTX 4090", "4090"),
        ("NVIDIA-B200", "B200"),
    ],
)
def test_vendors_spellings(spelling, name):
    assert find_gpu(spelling).name == name


@pytest.mark.parametrize("spelling", ["A100-SXM4-40GB-MIG-1g.5gb", "Tesla-T4-SHARED", "H10", "A100-20GB"])
def test_slices_and_near_misses_are_not_taken_for_a_device(spelling):
    with pytest.raises(InstanceError, match="unknown GPU"):
        find_gpu(spelling)


def test_users_amend_and_extend_the_catalogue():
    own = own_gpus(
        {
            "H100": {"rack_gb_per_s": 12.5},
            "big": {"like": "H100", "memory_gb": 96},
            "new": {"memory_gb": 8, "tflops": 9, "memory_gb_per_s": 100},
        }
    )
    assert find_gpu("NVIDIA-H100-80GB-HBM3", own).across_racks_gb_per_s == 6.25
    assert (find_gpu("big", own).memory_gb, find_gpu("big", own).tflops, find_gpu("NEW", own).tflops) == (96, 989, 9)
    with pytest.raises(InstanceError, match=r"gpu_catalogue\.new\.tflops: this field is required"):
        own_gpus({"new": {"memory_gb": 8}})
