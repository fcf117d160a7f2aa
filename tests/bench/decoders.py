"""One language model in one runtime, which keeps the KV cache."""

from __future__ import annotations

import ctypes
import json
import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class DecoderSettings:
    threads: int
    #: The tokens that a cache of fixed size holds.
    capacity: int
    #: For Backplane's runtime.
    options: dict[str, str] = field(default_factory=dict)
    #: Backplane's cache grows unless this is set. The peers' is always fixed.
    fixed_cache: bool = False


class Decoder(ABC):
    """Making one imports the runtime, which is not timed."""

    version: str
    #: The zoo's name for the form of the model that it reads.
    form = "int4"
    #: The bytes in one element of its cache.
    cache_element = 4

    @abstractmethod
    def load(self, model: Path, settings: DecoderSettings) -> None: ...

    @abstractmethod
    def append(self, tokens: Any) -> Any:
        """Takes a vector of tokens. Returns the last one's logits, valid until the next call."""

    @abstractmethod
    def rewind(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""


def architecture(model: Path) -> dict[str, Any]:
    """The sizes that the model builder records beside its file."""
    return json.loads(model.with_name("genai_config.json").read_text())["model"]["decoder"]


class Backplane(Decoder):
    def __init__(self) -> None:
        import backplane

        self._api = backplane
        self.version = backplane.__version__
        #: While this is a list, each run adds its profile to it.
        self.profiles: list[Any] | None = None

    def load(self, model: Path, settings: DecoderSettings) -> None:
        runtime = self._api.Runtime({"threads": str(settings.threads)} | settings.options)
        program = runtime.compile(model, "cpu", {"last_only": "logits"})
        self._context = self._api.Context(program)
        sizes, capacity = architecture(model), settings.capacity if settings.fixed_cache else 0
        zeros = np.zeros((1, sizes["num_key_value_heads"], capacity, sizes["head_size"]), "float32")
        pasts = [port.name for port in program.model.inputs if port.name.startswith("past_")]
        for name in pasts:
            self._context.carry(name.replace("past_key_values", "present"), name)
        self._pasts = dict.fromkeys(pasts, zeros)
        self._mask = np.ones((1, settings.capacity), np.int64)
        self._length = 0

    def append(self, tokens: Any) -> Any:
        pasts = {} if self._length else self._pasts
        self._length += len(tokens)
        inputs = {"input_ids": tokens[None], "attention_mask": self._mask[:, : self._length]}
        logits = self._context.run(inputs | pasts, trace=self.profiles is not None)[0]
        if self.profiles is not None:
            self.profiles.append(self._context.profile())
        return logits.numpy()[0, -1]

    def rewind(self, length: int) -> None:
        if 0 < length < self._length:
            self._context.truncate(length)
        self._length = length


class GenAi(Decoder):
    def __init__(self) -> None:
        import onnxruntime_genai

        self._api = onnxruntime_genai
        self.version = onnxruntime_genai.__version__

    def load(self, model: Path, settings: DecoderSettings) -> None:
        config = self._api.Config(str(model.parent))
        session = {"intra_op_num_threads": settings.threads}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
        self._model = self._api.Model(config)
        parameters = self._api.GeneratorParams(self._model)
        parameters.set_search_options(max_length=settings.capacity)
        self._generator = self._api.Generator(self._model, parameters)

    def append(self, tokens: Any) -> Any:
        self._generator.append_tokens(tokens.astype(np.int32))
        return self._generator.get_logits().ravel()

    def rewind(self, length: int) -> None:
        self._generator.rewind_to(length)


class LlamaCpp(Decoder):
    """Through the C API, as llama-cpp-python's own class adds buffers and needs a tokenizer."""

    form = "gguf"
    cache_element = 2
    flash_attention = False

    def __init__(self) -> None:
        import llama_cpp

        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        self._api = llama_cpp
        self.version = f"from llama-cpp-python {llama_cpp.__version__}"

    def load(self, model: Path, settings: DecoderSettings) -> None:
        api = self._api
        api.llama_backend_init()
        loading = api.llama_model_default_params()
        # A mapped file would count towards its memory, beside the repacked copy that it uses.
        loading.load_mode = api.LLAMA_LOAD_MODE_NONE
        loaded = api.llama_model_load_from_file(bytes(model), loading)
        parameters = api.llama_context_default_params()
        parameters.n_ctx = parameters.n_batch = settings.capacity
        parameters.n_threads = parameters.n_threads_batch = settings.threads
        parameters.flash_attn_type = int(self.flash_attention)
        self._context = loaded and api.llama_init_from_model(loaded, parameters)
        if not self._context:
            raise RuntimeError(f"llama.cpp cannot load {model}")
        self._vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(loaded))

    def append(self, tokens: Any) -> Any:
        api, ids = self._api, tokens.astype(np.int32)
        batch = api.llama_batch_get_one(
            ids.ctypes.data_as(ctypes.POINTER(ctypes.c_int32)), len(ids)
        )
        if status := api.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode gave {status}")
        logits = api.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(logits, (self._vocabulary,))

    def rewind(self, length: int) -> None:
        self._api.llama_memory_seq_rm(self._api.llama_get_memory(self._context), 0, length, -1)


class LlamaCppFlash(LlamaCpp):
    """Flash attention may be faster on prompts and slower in decoding, so both ways are timed."""

    flash_attention = True


DECODERS: dict[str, type[Decoder]] = {
    "backplane": Backplane,
    "genai": GenAi,
    "llama.cpp": LlamaCpp,
    "llama.cpp-flash": LlamaCppFlash,
}
