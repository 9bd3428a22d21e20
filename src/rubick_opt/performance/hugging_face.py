"""A Hugging Face `config.json` to a shape."""

import re
from collections.abc import Mapping
from typing import Any

from rubick_opt.performance.quantities import CountOrZero
from rubick_opt.performance.shapes import MOST_LAYERS, ModelShape
from rubick_opt.problem.errors import InstanceError
from rubick_opt.problem.records import build

_SPELLINGS = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "encoder_layers"),
    "hidden": ("hidden_size", "n_embd", "d_model", "dim", "n_embed"),
    "heads": ("num_attention_heads", "n_head", "n_heads", "num_heads", "encoder_attention_heads"),
    "feed_forward": (
        *("intermediate_size_mlp", "intermediate_size", "n_inner", "d_ff"),
        *("ffn_dim", "ffn_hidden_size", "hidden_dim", "encoder_ffn_dim"),
    ),
    "vocabulary": ("vocab_size",),
    "kv_heads": ("num_key_value_heads", "num_kv_heads", "kv_n_heads"),
    "head_size": ("head_dim", "d_kv"),
    "decoder_layers": ("num_decoder_layers", "decoder_layers"),
    "experts": ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"),
    "experts_per_token": ("num_experts_per_tok", "moe_top_k"),
    "expert_feed_forward": ("moe_intermediate_size",),
    "shared_feed_forward": ("shared_expert_intermediate_size",),
}
_ENCODER = {"causal": False, "tied_embeddings": True, "biases": "all"}
_GPT = {"tied_embeddings": True, "biases": "all"}
_T5 = {"causal": False, "tied_embeddings": True, "head_size": 64}
# What a family's code assumes where its file is silent. Families that are not listed follow Llama.
_FAMILIES: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "distilbert", "electra", "mpnet", "bart"), _ENCODER),
    **dict.fromkeys(("deberta", "deberta-v2", "camembert"), _ENCODER),
    **dict.fromkeys(("vit", "deit", "dinov2"), _ENCODER | {"vocabulary": 0}),
    **dict.fromkeys(("gpt2", "opt", "bloom", "gpt_neo", "gpt_bigcode", "starcoder2"), _GPT),
    **dict.fromkeys(("gpt_neox", "gptj", "phi"), _GPT | {"tied_embeddings": False}),
    **dict.fromkeys(("mpt", "falcon"), _GPT | {"biases": "none"}),
    **dict.fromkeys(("gemma", "gemma2", "gemma3_text"), {"tied_embeddings": True, "head_size": 256}),  # noqa: RUF024
    "t5": _T5,
    "mt5": _T5 | {"tied_embeddings": False},
    "mistral": {"kv_heads": 8},
    "mixtral": {"kv_heads": 8, "experts": 8, "experts_per_token": 2},
    "qwen2": {"biases": "qkv"},
    "qwen2_moe": {"biases": "qkv"},
    "qwen3": {"head_size": 128},
}
_LEARNED_POSITIONS = {"bert", "roberta", "xlm-roberta", "distilbert", "electra", "mpnet", "gpt2", "opt", "gpt_neo"}
# Families keep inventing keys for how many experts there are and which layers have them.
_EXPERT_COUNT = re.compile(r"(.*_)?(n|num)_(.*_)?experts")
_EXPERT_LAYERS = re.compile(r"(moe|expert)_(layer_|layers_|every|freq|interval).*")
_LONGEST_DEFAULT_SEQUENCE = 4096  # context windows are often far longer than what is trained on


def shape_from_config(config: Mapping[str, Any]) -> ModelShape:
    """The shape that a parsed `config.json` describes. Of a multimodal model, that of its language model."""
    if isinstance(config.get("text_config"), Mapping):
        config = config["text_config"]
    for section in ("attn_config", "ffn_config"):
        if isinstance(config.get(section), Mapping):
            config = {**config[section], **config}
    if "dim" in config and "model_type" not in config:  # it states the feed-forward width only by a formula
        raise InstanceError("this looks like Meta's params.json; give the model's Hugging Face config.json")
    family = str(config.get("model_type", "llama"))
    shape = dict(_FAMILIES.get(family, {}))
    for field, keys in _SPELLINGS.items():
        if (value := _number(config, *keys)) is not None:
            shape[field] = value
    for field in ("layers", "hidden", "heads", "vocabulary"):
        if field not in shape:
            raise InstanceError(f"{_SPELLINGS[field][0]}: this field is required of a transformer's config.json")
    shape.setdefault("feed_forward", (_number(config, "expansion_ratio", "mlp_ratio") or 4) * shape["hidden"])
    shape["tied_embeddings"] = config.get("tie_word_embeddings", shape.get("tied_embeddings", False))
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        shape["kv_heads"] = 1
    if family in ("t5", "mt5") or config.get("is_encoder_decoder"):
        shape["layers"] += shape.setdefault("decoder_layers", shape["layers"])
        shape["gated"] = str(config.get("feed_forward_proj", "gated" if family == "mt5" else "")).startswith("gated")
    else:
        shape["gated"] = shape.get("biases") != "all" and family not in ("mpt", "falcon")
    if shape.get("experts"):
        shape |= _mixture(config, shape)
    unread = _EXPERT_LAYERS if "experts" in shape else _EXPERT_COUNT
    for key, value in config.items():
        if unread.fullmatch(str(key)) and value not in (None, 0, 1):
            raise InstanceError(
                f"{key}: this layout of experts is not understood; state the model's shape under models"
            )
    return build(ModelShape, shape | _inputs(config, family, shape["hidden"]))


def _number(config: Mapping[str, Any], *keys: str) -> int | None:
    key = next((key for key in keys if config.get(key) is not None), None)
    return None if key is None else build(CountOrZero, config[key], key)


def _mixture(config: Mapping[str, Any], shape: Mapping[str, Any]) -> dict[str, Any]:
    every = _number(config, "decoder_sparse_step", "interleave_moe_layer_step") or 1
    first = _number(config, "first_k_dense_replace") or 0
    listed = build(tuple[int, ...], config.get("mlp_only_layers") or (), "mlp_only_layers")
    layers = range(min(shape["layers"], MOST_LAYERS))
    dense = [layer for layer in layers if layer < first or (layer + 1) % every or layer in listed]
    if config.get("moe_layers") is not None:
        dense = sorted(set(layers) - set(build(tuple[int, ...], config["moe_layers"], "moe_layers")))
    if "intermediate_size_mlp" in config:  # Llama 4, whose plain size is that of each expert and of one shared expert
        width = _number(config, "intermediate_size")
        return {"dense_layers": dense, "expert_feed_forward": width, "shared_feed_forward": width}
    shared = (_number(config, "n_shared_experts") or 0) * shape.get("expert_feed_forward", 0)
    return {"dense_layers": dense, "shared_feed_forward": shape.get("shared_feed_forward", shared)}


def _inputs(config: Mapping[str, Any], family: str, hidden: int) -> dict[str, int]:
    """The default sequence length, and the parameters that turn an input into the first activations."""
    pooler = hidden * (hidden + 1) if family in ("bert", "roberta", "xlm-roberta", "mpnet", "vit", "deit") else 0
    if patch := _number(config, "patch_size"):
        tokens = ((_number(config, "image_size") or 224) // patch) ** 2 + 1
        rows = (_number(config, "num_channels") or 3) * patch**2 + tokens + 2
        return {"sequence_length": tokens, "other_parameters": rows * hidden + pooler}
    positions = _number(config, "max_position_embeddings", "n_positions", "max_seq_len") or 0
    rows = positions + (_number(config, "type_vocab_size") or 0) if family in _LEARNED_POSITIONS else 0
    reserved = 2 * (family in ("roberta", "xlm-roberta", "mpnet"))  # their first two positions are padding
    sequence = min(positions - reserved, _LONGEST_DEFAULT_SEQUENCE) if positions else 512 if "t5" in family else 2048
    return {"sequence_length": sequence, "other_parameters": rows * hidden + pooler}
