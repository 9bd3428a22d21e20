"""The built-in models, and finding a shape by its name or its file."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from rubick_opt.performance.hugging_face import shape_from_config
from rubick_opt.performance.quantities import folded
from rubick_opt.performance.shapes import ModelShape
from rubick_opt.problem.errors import InstanceError, did_you_mean
from rubick_opt.problem.records import build
from rubick_opt.reading import placed, read_data

_FAMILIES: dict[str, dict[str, Any]] = {
    "vit": {"model_type": "vit", "patch_size": 16},
    "bert": {"model_type": "bert", "vocab_size": 30522, "max_position_embeddings": 512, "type_vocab_size": 2},
    "roberta": {"model_type": "roberta", "vocab_size": 50265, "max_position_embeddings": 514, "type_vocab_size": 1},
    "t5": {"model_type": "t5", "vocab_size": 32128},
    "gpt2": {"model_type": "gpt2", "vocab_size": 50257, "n_positions": 1024},
    "llama": {"vocab_size": 32000, "max_position_embeddings": 2048},
    "llama-2": {"vocab_size": 32000, "max_position_embeddings": 4096},
    "llama-3": {"vocab_size": 128256, "max_position_embeddings": 8192, "num_key_value_heads": 8},
    "qwen2": {"model_type": "qwen2", "vocab_size": 152064, "max_position_embeddings": 32768, "num_key_value_heads": 8},
    "qwen3": {"model_type": "qwen3", "vocab_size": 151936, "max_position_embeddings": 40960, "num_key_value_heads": 8},
    "mistral": {"model_type": "mistral", "vocab_size": 32000, "max_position_embeddings": 32768},
    "mixtral": {"model_type": "mixtral", "vocab_size": 32000, "max_position_embeddings": 32768},
}
_TIED = {"tie_word_embeddings": True}
_QWEN_MIXTURE = {"num_key_value_heads": 4, "num_experts": 128, "num_experts_per_tok": 8}
# Family, layers, width, heads, feed-forward width, and where the model departs from its family.
_MODELS: dict[str, tuple[str, int, int, int, int, dict[str, Any]]] = {
    "vit-base": ("vit", 12, 768, 12, 3072, {}),
    "vit-large": ("vit", 24, 1024, 16, 4096, {}),
    "vit-huge": ("vit", 32, 1280, 16, 5120, {"patch_size": 14}),
    "bert-base": ("bert", 12, 768, 12, 3072, {}),
    "bert-large": ("bert", 24, 1024, 16, 4096, {}),
    "roberta-base": ("roberta", 12, 768, 12, 3072, {}),
    "roberta-large": ("roberta", 24, 1024, 16, 4096, {}),
    "t5-small": ("t5", 6, 512, 8, 2048, {}),
    "t5-base": ("t5", 12, 768, 12, 3072, {}),
    "t5-large": ("t5", 24, 1024, 16, 4096, {}),
    "t5-3b": ("t5", 24, 1024, 32, 16384, {"d_kv": 128}),
    "t5-11b": ("t5", 24, 1024, 128, 65536, {"d_kv": 128}),
    "gpt2": ("gpt2", 12, 768, 12, 3072, {}),
    "gpt2-medium": ("gpt2", 24, 1024, 16, 4096, {}),
    "gpt2-large": ("gpt2", 36, 1280, 20, 5120, {}),
    "gpt2-xl": ("gpt2", 48, 1600, 25, 6400, {}),
    "llama-30b": ("llama", 60, 6656, 52, 17920, {}),
    "llama-2-7b": ("llama-2", 32, 4096, 32, 11008, {}),
    "llama-2-13b": ("llama-2", 40, 5120, 40, 13824, {}),
    "llama-2-70b": ("llama-2", 80, 8192, 64, 28672, {"num_key_value_heads": 8}),
    "llama-3-8b": ("llama-3", 32, 4096, 32, 14336, {}),
    "llama-3-70b": ("llama-3", 80, 8192, 64, 28672, {}),
    "llama-3.1-8b": ("llama-3", 32, 4096, 32, 14336, {}),
    "llama-3.1-70b": ("llama-3", 80, 8192, 64, 28672, {}),
    "llama-3.1-405b": ("llama-3", 126, 16384, 128, 53248, {}),
    "llama-3.2-1b": ("llama-3", 16, 2048, 32, 8192, _TIED),
    "llama-3.2-3b": ("llama-3", 28, 3072, 24, 8192, _TIED),
    "qwen2.5-0.5b": ("qwen2", 24, 896, 14, 4864, _TIED | {"num_key_value_heads": 2, "vocab_size": 151936}),
    "qwen2.5-7b": ("qwen2", 28, 3584, 28, 18944, {"num_key_value_heads": 4}),
    "qwen2.5-14b": ("qwen2", 48, 5120, 40, 13824, {}),
    "qwen2.5-32b": ("qwen2", 64, 5120, 40, 27648, {}),
    "qwen2.5-72b": ("qwen2", 80, 8192, 64, 29568, {}),
    "qwen3-8b": ("qwen3", 36, 4096, 32, 12288, {}),
    "qwen3-32b": ("qwen3", 64, 5120, 64, 25600, {}),
    "qwen3-30b-a3b": ("qwen3", 48, 2048, 32, 768, _QWEN_MIXTURE),
    "qwen3-235b-a22b": ("qwen3", 94, 4096, 64, 1536, _QWEN_MIXTURE),
    "mistral-7b": ("mistral", 32, 4096, 32, 14336, {}),
    "mixtral-8x7b": ("mixtral", 32, 4096, 32, 14336, {}),
    "mixtral-8x22b": ("mixtral", 56, 6144, 48, 16384, {}),
}
MODEL_NAMES = tuple(_MODELS)
_BY_FOLDED_NAME = {folded(name): name for name in _MODELS}
_VARIANTS = ("hf", "instruct", "chat", "v01", "uncased", "patch16224")  # endings that leave the shape as it is


class UnknownModelError(InstanceError):
    """The name is neither in a catalogue nor a file."""


def find_model(name: str, own: Mapping[str, ModelShape] | None = None, folder: Path = Path()) -> ModelShape:
    """The shape of one of the caller's `own` models, a built-in one, a `config.json` or the folder that holds one."""
    own = own or {}
    path = folder / name
    config = path if path.suffix.lower() == ".json" else path / "config.json"
    # A file that is there comes first: a calibration may know another file of the same name.
    if os.path.isfile(config):
        return _from_file(config)
    for known, shape in own.items():
        if folded(known) == folded(name):
            return shape
    if config == path:
        raise InstanceError(f"{str(path)!r}: no such file")
    key = folded(name.rpartition("/")[2]).removeprefix("meta")
    for ending in _VARIANTS:
        key = key.removesuffix(ending)
    if key in _BY_FOLDED_NAME:
        return _built_in(_BY_FOLDED_NAME[key])
    hint = did_you_mean(name, [*own, *_MODELS]) or "; give a built-in name or the path of a config.json"
    raise UnknownModelError(f"unknown model {name!r}{hint}")


def shape_from(description: object, folder: Path = Path()) -> ModelShape:
    """A shape from a name or a path, from the fields of ModelShape, or from those of a `config.json`."""
    if isinstance(description, str):
        return find_model(description, folder=folder)
    if not isinstance(description, Mapping | ModelShape):
        raise InstanceError(f"expected a model's name, a path or a mapping, got {description!r}")
    if isinstance(description, ModelShape) or description.keys() & {"layers", "hidden", "heads"}:
        return build(ModelShape, description)
    return shape_from_config(description)


def _from_file(path: Path) -> ModelShape:
    config = read_data(path)
    with placed(str(path)):
        if not isinstance(config, Mapping):
            raise InstanceError("expected the fields of a config.json")
        return shape_from(config)


@cache
def _built_in(name: str) -> ModelShape:
    family, layers, hidden, heads, feed_forward, departures = _MODELS[name]
    sizes = {"n_layers": layers, "hidden_size": hidden, "n_heads": heads, "intermediate_size": feed_forward}
    return shape_from_config(_FAMILIES[family] | sizes | departures)
