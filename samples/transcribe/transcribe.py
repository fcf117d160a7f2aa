"""Write down the speech in a WAV file, with Whisper. The decoder's caches stay inside a Context."""

import argparse
import json
import sys
from pathlib import Path

import audio
import backplane
import numpy as np
from tokenizers import Tokenizer

#: Whisper makes words up for silence, so a window that never passes this level is left out.
SILENCE = 1e-3


class Whisper:
    def __init__(self, file: Path) -> None:
        self.config = json.loads(file.with_name("config.json").read_text())
        self.rules = json.loads(file.with_name("generation_config.json").read_text())
        self.languages = {name[2:-2]: token for name, token in self.rules["lang_to_id"].items()}
        self.tokenizer = Tokenizer.from_file(str(file.with_name("tokenizer.json")))
        runtime = backplane.Runtime()
        self.encoder = runtime.compile(file.with_name("encoder.onnx"))
        decoder = runtime.compile(file, options={"last_only": "logits"})
        self.context = backplane.Context(decoder)
        self.length = 0

        heads = self.config["decoder_attention_heads"]
        empty = np.zeros((1, heads, 0, self.config["d_model"] // heads), np.float32)
        self.empty_cache = {}
        for port in decoder.model.outputs[1:]:
            past = port.name.replace("present", "past_key_values")
            self.context.carry(port.name, past)
            self.empty_cache[past] = empty

    def listen(self, samples: audio.Floats) -> None:
        """Gives the decoder the keys and values of its cross-attention, once for a whole window."""
        features = audio.spectrogram(samples, self.config["num_mel_bins"])
        caches = self.encoder.run({"input_features": features}, keep_on_device=True)
        for port, cache in zip(self.encoder.model.outputs, caches, strict=True):
            self.context.bind(port.name.replace("present", "past_key_values"), cache)
        self.length = 0

    def append(self, tokens: list[int]) -> audio.Floats:
        """The scores of the token that follows these."""
        positions = np.arange(self.length, self.length + len(tokens))
        inputs = {"input_ids": np.array([tokens]), "position_ids": positions[None]}
        logits = self.context.run(inputs if self.length else inputs | self.empty_cache)[0]
        self.length += len(tokens)
        return logits.numpy()[0, -1].copy()

    def transcribe(self, samples: audio.Floats, language: str | None) -> str:
        rules, end = self.rules, self.rules["eos_token_id"]
        self.listen(samples)
        logits = self.append([rules["decoder_start_token_id"]])
        likeliest = max(self.languages.values(), key=lambda token: logits[token])
        spoken = self.languages[language] if language else likeliest
        task = [spoken, rules["task_to_id"]["transcribe"], rules["no_timestamps_token_id"]]
        logits = self.append(task)
        logits[rules["begin_suppress_tokens"]] = -np.inf
        tokens = []
        while self.length < self.config["max_target_positions"]:
            logits[rules["suppress_tokens"]] = -np.inf
            # The tokens above `end` are not text.
            token = int(logits[: end + 1].argmax())
            if token == end:
                break
            tokens.append(token)
            logits = self.append([token])
        return self.tokenizer.decode(tokens).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", type=Path, required=True, help="the decoder's file, with encoder.onnx beside it")
    add("--language", help="a code such as en or de (default: detect it)")
    add("file", type=Path)
    arguments = parser.parse_args()

    samples = audio.read(arguments.file)
    whisper = Whisper(arguments.model)
    if arguments.language and arguments.language not in whisper.languages:
        parser.error(f"--language takes one of {', '.join(whisper.languages)}")
    heard = [piece for piece in audio.windows(samples) if np.abs(piece).max(initial=0) > SILENCE]
    if not heard:
        print(f"{arguments.file} is silent", file=sys.stderr)
    for piece in heard:
        print(whisper.transcribe(piece, arguments.language), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (OSError, backplane.Error) as error:
        sys.exit(f"error: {error}")
