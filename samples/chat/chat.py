"""Chat with SmolLM2 in 4 bits. The KV cache stays inside a Context from turn to turn."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import backplane
import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment
from numpy.typing import NDArray
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

Logits = NDArray[np.float32]
Messages = list[dict[str, str]]
HELP = "Type a message. /undo takes back the last turn, and Ctrl-D ends the chat."


class Decoder:
    """A file from ONNX Runtime GenAI's model builder, and the tokens that its cache holds."""

    def __init__(self, file: Path) -> None:
        config = json.loads(file.with_name("genai_config.json").read_text())["model"]
        self.longest, self.ends = config["context_length"], np.ravel(config["eos_token_id"])
        program = backplane.Runtime().compile(file, options={"last_only": "logits"})
        self.context = backplane.Context(program)
        self.cached: list[int] = []
        shape = (1, config["decoder"]["num_key_value_heads"], 0, config["decoder"]["head_size"])
        pasts = [port.name for port in program.model.inputs if port.name.startswith("past_")]
        self.empty_cache = {name: np.zeros(shape, np.float32) for name in pasts}
        for name in pasts:
            self.context.carry(name.replace("past_key_values", "present"), name)

    def append(self, tokens: list[int]) -> Logits:
        """The scores of the token that follows these."""
        mask = np.ones((1, len(self.cached) + len(tokens)), np.int64)
        inputs = {"input_ids": np.array([tokens]), "attention_mask": mask}
        logits = self.context.run(inputs if self.cached else inputs | self.empty_cache)[0]
        self.cached += tokens
        return logits.numpy()[0, -1]

    def rewind(self, tokens: list[int]) -> list[int]:
        """Cuts the cache back to what it shares with `tokens`, and returns the rest of them."""
        pairs = zip(self.cached, tokens[:-1], strict=False)
        same = [ours == theirs for ours, theirs in pairs]
        kept = [*same, False].index(False)
        if kept < len(self.cached):
            self.context.truncate(kept)
            del self.cached[kept:]
        return tokens[kept:]


def choose(logits: Logits, temperature: float, top_p: float, random: np.random.Generator) -> int:
    """Draws from the fewest tokens whose probabilities add up to `top_p`."""
    if temperature == 0:
        return int(logits.argmax())
    weights = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
    # Sorting is slow, and the tokens below this floor cannot be among those.
    likely = np.flatnonzero(weights >= (1 - top_p) * weights.sum() / len(weights))
    likely = likely[np.argsort(-weights[likely])]
    likely = likely[: np.searchsorted(weights[likely].cumsum(), top_p * weights.sum()) + 1]
    return int(random.choice(likely, p=weights[likely] / weights[likely].sum()))


class Chat:
    def __init__(self, settings: argparse.Namespace) -> None:
        self.settings, self.decoder = settings, Decoder(settings.model)
        self.tokenizer = Tokenizer.from_file(str(settings.model.with_name("tokenizer.json")))
        template = settings.model.with_name("chat_template.jinja").read_text(encoding="utf-8")
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self.template = jinja.from_string(template)
        self.random = np.random.default_rng(settings.seed)
        self.messages: Messages = []

    def generate(self, logits: Logits) -> Iterator[int]:
        decoder, settings = self.decoder, self.settings
        for _ in range(min(settings.tokens, decoder.longest - len(decoder.cached))):
            token = choose(logits, settings.temperature, settings.top_p, self.random)
            if token in decoder.ends:
                return
            yield token
            logits = decoder.append([token])

    def answer(self, message: str) -> bool:
        """Prints the reply as it comes. False if the message does not fit."""
        messages = [*self.messages, {"role": "user", "content": message}]
        text = self.template.render(messages=messages, add_generation_prompt=True)
        # A terminal in another encoding gives characters that the tokenizer refuses.
        text = text.encode(errors="replace").decode()
        tokens = self.tokenizer.encode(text, add_special_tokens=False).ids
        if len(tokens) >= self.decoder.longest:
            limit = f"the model holds {self.decoder.longest}, its reply included"
            print(f"error: the chat would have {len(tokens)} tokens, and {limit}", file=sys.stderr)
            return False

        start = time.perf_counter()
        unread = self.decoder.rewind(tokens)
        logits = self.decoder.append(unread)
        middle = time.perf_counter()
        # A token may end in the middle of a character, which the stream holds back.
        stream, pieces = DecodeStream(skip_special_tokens=True), []
        for token in self.generate(logits):
            pieces.append(stream.step(self.tokenizer, token) or "")
            print(pieces[-1], end="", flush=True)
        print(flush=True)
        read = f"{len(unread)} tokens at {len(unread) / (middle - start):.0f} a second"
        wrote = f"{len(pieces)} at {len(pieces) / (time.perf_counter() - middle):.0f} a second"
        print(f"[read {read}, wrote {wrote}]", file=sys.stderr)
        self.messages = [*messages, {"role": "assistant", "content": "".join(pieces)}]
        return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", type=Path, required=True, help="model.onnx, in the model builder's folder")
    add("--tokens", type=int, default=500, help="the longest reply (default: 500)")
    add("--temperature", type=float, default=0.3, help="0 takes the likeliest (default: 0.3)")
    add("--top-p", type=float, default=0.9, help="the probability to draw from (default: 0.9)")
    add("--seed", type=int, default=0)
    add("prompt", nargs="*", help="answer this and end, instead of reading messages")
    settings = parser.parse_args()
    if not (settings.temperature >= 0 and 0 < settings.top_p <= 1 and settings.seed >= 0):
        parser.error("--temperature and --seed start at 0, and --top-p is above 0 and at most 1")

    chat = Chat(settings)
    if settings.prompt:
        return 0 if chat.answer(" ".join(settings.prompt)) else 1
    print(HELP, file=sys.stderr)
    while True:
        message = input("> " if sys.stdin.isatty() else "").strip()
        if message == "/undo":
            # The next answer cuts the cache back to match.
            del chat.messages[-2:]
        elif message:
            chat.answer(message)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (EOFError, KeyboardInterrupt):
        print(file=sys.stderr)
    except (OSError, backplane.Error) as error:
        sys.exit(f"error: {error}")
