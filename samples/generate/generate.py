"""Continue a text with distilgpt2. The KV cache stays inside a Context."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import backplane
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

REPOSITORY = "distilbert/distilgpt2"
END = "<|endoftext|>"
LONGEST = 1024
CANDIDATES = 40


def choose(logits: NDArray[np.float32], temperature: float, random: np.random.Generator) -> int:
    if temperature <= 0:
        return int(logits.argmax())
    best = np.argpartition(-logits, CANDIDATES)[:CANDIDATES]
    return int(best[(logits[best] / temperature + random.gumbel(size=CANDIDATES)).argmax()])


def generate(
    program: backplane.Program, prompt: list[int], temperature: float, seed: int
) -> Iterator[int]:
    context = backplane.Context(program)
    empty_cache = {}
    for port in program.model.inputs:
        if port.name.startswith("past_key_values.") and port.shape:
            context.carry(port.name.replace("past_key_values", "present"), port.name)
            _, heads, _, size = (dim if isinstance(dim, int) else 0 for dim in port.shape)
            empty_cache[port.name] = np.zeros((1, heads, 0, size), np.float32)

    random = np.random.default_rng(seed)
    new, seen = prompt, 0
    while seen + len(new) <= LONGEST:
        inputs = {
            "input_ids": np.array([new]),
            "position_ids": np.arange(seen, seen + len(new))[None],
            "attention_mask": np.ones((1, seen + len(new)), np.int64),
        }
        logits = context.run(inputs if seen else inputs | empty_cache)[0].numpy()
        seen += len(new)
        new = [choose(logits[0, -1], temperature, random)]
        yield new[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="distilgpt2's ONNX file")
    parser.add_argument("--tokens", type=int, default=60, help="how many to generate")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("prompt", nargs="+")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_pretrained(REPOSITORY)
    ids = tokenizer.encode(" ".join(arguments.prompt) or END).ids
    if len(ids) > LONGEST:
        sys.exit(f"error: the prompt has {len(ids)} tokens, and the model takes {LONGEST}")
    program = backplane.Runtime().compile(arguments.model)
    tokens = generate(program, list(ids), arguments.temperature, arguments.seed)
    shown = 0
    for _, token in zip(range(arguments.tokens), tokens, strict=False):
        if token == tokenizer.token_to_id(END):
            break
        ids.append(token)
        # A token may end in the middle of a character, which the next one completes.
        text = tokenizer.decode(ids).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[shown:], end="", flush=True)
        shown = len(text)
    print(tokenizer.decode(ids)[shown:])


if __name__ == "__main__":
    try:
        main()
    except (OSError, backplane.Error) as error:
        sys.exit(f"error: {error}")
