"""The chat sample."""

import re

import pytest
from models import zoo
from support.demo import demo, run_demo

pytestmark = pytest.mark.models

GREEDY = ["chat", "--temperature=0", "--tokens=24"]
QUESTION = "What is the capital of France?"


def tokens_read(done):
    return [int(count) for count in re.findall(r"\[read (\d+) tokens at", done.stderr)]


def test_it_answers_a_question_put_in_the_models_template():
    import transformers

    done = run_demo("generate", *GREEDY[1:], QUESTION)
    assert done.stdout == "The capital of France is Paris.\n", done.stderr
    tokenizer = transformers.AutoTokenizer.from_pretrained(zoo.path("smollm2-360m-int4").parent)
    messages = [{"role": "user", "content": QUESTION}]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    assert tokens_read(done) == [len(expected["input_ids"])]


def test_later_turns_read_only_what_is_new_and_undo_forgets_one():
    lines = [QUESTION, "And of Italy?", "Name a river in that city.", "/undo", "/undo"]
    done = run_demo(*GREEDY, typed="\n".join([*lines, "Name a river in that city."]))
    _, italy, with_rome, without_rome = done.stdout.splitlines()
    assert "Rome" in italy
    assert "Tiber" in with_rome
    assert "Seine" in without_rome
    first, *later = tokens_read(done)
    assert max(later) < first


def test_a_seed_repeats_its_reply_and_a_tiny_top_p_is_greedy():
    def story(*flags):
        return demo("chat", "--tokens=24", "--temperature=1.2", *flags, "Tell me a story.")

    assert story("--seed=1") == story("--seed=1") != story("--seed=2")
    assert story("--top-p=1e-6") == story("--temperature=0")


def test_a_message_that_does_not_fit_is_refused_and_the_chat_goes_on():
    done = run_demo(*GREEDY, typed=f"{'word ' * 9000}\n{QUESTION}\n")
    assert "the model holds 8192" in done.stderr
    assert done.stdout == "The capital of France is Paris.\n"
