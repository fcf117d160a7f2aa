"""Find the lines of a text file that are nearest in meaning to a query, with MiniLM."""

import argparse
import codecs
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import backplane
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
BATCH = 32
LONGEST = 256
QUERY_SECONDS = 10


def read_lines(path: Path) -> dict[int, str]:
    """The lines that are not blank, by number. Windows tools may save UTF-16 or code page 1252."""
    data = path.read_bytes()
    try:
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return {
        number: line.strip() for number, line in enumerate(text.splitlines(), 1) if line.strip()
    }


def embed(
    program: backplane.Program, tokenizer: Tokenizer, texts: list[str], **control: Any
) -> NDArray[np.float32]:
    """A unit vector for each text: the mean of its tokens' states."""
    vectors = []
    for start in range(0, len(texts), BATCH):
        batch = tokenizer.encode_batch(texts[start : start + BATCH])
        ids = np.array([text.ids for text in batch])
        mask = np.array([text.attention_mask for text in batch])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        vectors.append((program.run(inputs, **control)[0].numpy() * mask[:, :, None]).sum(axis=1))
    sums = np.concatenate(vectors)
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="MiniLM's ONNX file")
    parser.add_argument("--top", type=int, default=5, help="how many lines to show")
    parser.add_argument("file", type=Path)
    parser.add_argument("query", nargs="+")
    arguments = parser.parse_args()

    lines = read_lines(arguments.file)
    tokenizer = Tokenizer.from_pretrained(REPOSITORY)
    tokenizer.enable_padding()
    tokenizer.enable_truncation(LONGEST)
    program = backplane.Runtime().compile(arguments.model)
    stop = backplane.Cancel()
    with ThreadPoolExecutor(1) as background:
        # As in a service, the query arrives while the lines are being indexed, and goes first.
        index = background.submit(embed, program, tokenizer, [*lines.values()], cancel=stop)
        try:
            question, deadline = " ".join(arguments.query), time.monotonic() + QUERY_SECONDS
            (query,) = embed(program, tokenizer, [question], priority="high", deadline=deadline)
            scores = index.result() @ query if lines else []
        finally:
            stop.set()
    ranked = sorted(zip(scores, lines, strict=True), reverse=True)
    for score, number in ranked[: arguments.top]:
        text = "".join(letter if letter.isprintable() else " " for letter in lines[number])
        print(f"{score:5.2f}  line {number}: {text}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, backplane.Error) as error:
        sys.exit(f"error: {error}")
