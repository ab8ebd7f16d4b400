import itertools
import json
import random

import gguf
import pytest

from runtime.chat.tokenizer import PromptTokenizer


@pytest.mark.parametrize("splitter", ["deepseek-coder", "deepseek-v3", "gpt-4o", "tekken", "bloom"])
def test_an_endless_word_does_not_crash_the_tokenizer(vocabulary_with, monkeypatch, splitter):
    add = gguf.GGUFWriter.add_tokenizer_pre
    monkeypatch.setattr(gguf.GGUFWriter, "add_tokenizer_pre", lambda writer, _: add(writer, splitter))
    vocabulary = vocabulary_with("<s>", "</s>")
    for unit in ("a", " ", "-", "中", "\n/", "a-"):
        text = unit * 60_000
        assert vocabulary.detokenize(vocabulary.tokenize(text)) == text


@pytest.mark.parametrize("name", ["llama-spm", "llama-bpe", "phi-3", "gemma-4", "bert-bge"])
def test_a_long_raw_prompt_is_cut_at_its_special_tokens_as_libllama_would(real_vocabulary, name):
    vocabulary, rng = real_vocabulary(name), random.Random(name)
    tokenizer = PromptTokenizer(vocabulary)
    fragments = [*rng.choices(sorted(vocabulary.special_tokens), k=6), " ", "\n", "word", " two words", "<", "\u2bd1;"]
    for add, parse in itertools.product([False, True], repeat=2):
        text = "".join(rng.choices(fragments, k=800))
        assert tokenizer.raw(text, add_special=add, parse_special=parse) == vocabulary._tokenize(text, add, parse)


def test_minified_json_and_special_tokens_come_through_the_cuts_unchanged(real_vocabulary):
    vocabulary = real_vocabulary("llama-bpe")
    minified = json.dumps([{"name": f"item_{n}", "size": n} for n in range(500)], separators=(",", ":"))
    for text in (minified, "<|eot_id|>" * 700):
        whole = vocabulary._tokenize(text, True, True)
        assert vocabulary.tokenize(text, add_special=True, parse_special=True) == whole
