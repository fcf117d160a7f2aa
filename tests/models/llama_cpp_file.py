"""Writes a Llama checkpoint as llama.cpp's Q4_0, with its own quantiser."""

from __future__ import annotations

import ctypes
import json
from pathlib import Path

import gguf
import llama_cpp
from safetensors.torch import load_file


def _write_f32(checkpoint: Path, file: Path) -> None:
    """With no tokenizer, as the runtimes that it is timed against load none."""
    config = json.loads((checkpoint / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    head_size = config["hidden_size"] // heads["q_proj"]
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config["rope_theta"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(checkpoint / "model.safetensors").items():
        weights = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring pairs, where the checkpoint pairs a head's two halves.
            halves = weights.reshape(count, 2, head_size // 2, -1)
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write(checkpoint: Path, file: Path) -> None:
    exact = file.with_name("f32.gguf")
    _write_f32(checkpoint, exact)
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
    # By default the output head keeps 8 bits. In 4, as in the ONNX file, llama.cpp reads less.
    settings.pure = True
    if llama_cpp.llama_model_quantize(bytes(exact), bytes(file), ctypes.byref(settings)) != 0:
        raise RuntimeError(f"llama.cpp could not quantise {checkpoint}")
    exact.unlink()
