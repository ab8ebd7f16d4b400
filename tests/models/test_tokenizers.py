"""llama.cpp's own vocabularies, written out as tokenizer.json and converted back, must give its recorded ids."""

import gguf
import llama_cpp
import pytest

from runtime.llama.vocabulary import Vocabulary
from runtime.models.convert.checkpoint import SafetensorsModel
from runtime.models.convert.llama import Llama
from runtime.models.convert.tokenizer import SPLITTERS
from tests.models.checkpoints import checkpoint, save
from tests.support.upstream import llama_cpp_source


def pieces_and_scores(path):
    vocabulary = Vocabulary.load(path)
    return {
        llama_cpp.llama_vocab_get_text(vocabulary.pointer, token).decode(): (
            llama_cpp.llama_vocab_get_score(vocabulary.pointer, token)
        )
        for token in range(vocabulary.size)
    }


def convert_vocabulary(tokenizer, folder):
    files = checkpoint(tokenizer=tokenizer, vocab_size=len(tokenizer["model"]["vocab"]))
    writer = gguf.GGUFWriter(folder / "vocabulary.gguf", "llama")
    Llama(SafetensorsModel(save(files, folder), "tiny")).describe(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Vocabulary.load(folder / "vocabulary.gguf")


def assert_recorded_ids(vocabulary, original):
    texts = original.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")[:-1]
    recorded = [list(map(int, line.split())) for line in original.with_suffix(".gguf.out").read_text().splitlines()]
    assert len(texts) > 40
    assert [vocabulary.tokenize(text) for text in texts] == recorded


def test_a_sentencepiece_vocabulary_gives_the_recorded_ids(tmp_path):
    original = llama_cpp_source() / "models/ggml-vocab-llama-spm.gguf"
    scores = pieces_and_scores(original)
    # transformers lists every way to cut a piece in two, the best-scored piece first.
    cuts = ((text[:at], text[at:]) for text in sorted(scores, key=scores.get, reverse=True) for at in range(len(text)))
    model = {
        "vocab": {text: token for token, text in enumerate(scores)},
        "merges": [pair for pair in cuts if pair[0] in scores and pair[1] in scores],
        "byte_fallback": True,
        "unk_token": "<unk>",
    }
    vocabulary = convert_vocabulary({"model": model, "normalizer": {"type": "Prepend", "prepend": "▁"}}, tmp_path)
    assert_recorded_ids(vocabulary, original)
    assert vocabulary.detokenize(vocabulary.tokenize("a\n🦙")) == " a\n🦙"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama-bpe", "qwen2"])
def test_a_byte_level_vocabulary_gives_the_recorded_ids(tmp_path, name):
    original = llama_cpp_source() / f"models/ggml-vocab-{name}.gguf"
    fields = gguf.GGUFReader(original).fields
    model = {
        "vocab": {text: token for token, text in enumerate(fields["tokenizer.ggml.tokens"].contents())},
        "merges": fields["tokenizer.ggml.merges"].contents(),
    }
    (pattern,) = next(splits for splits, known in SPLITTERS.items() if known == name)
    steps = [{"type": "Split", "pattern": {"Regex": pattern}}, {"type": "ByteLevel", "use_regex": False}]
    tokenizer = {"model": model, "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    assert_recorded_ids(convert_vocabulary(tokenizer, tmp_path), original)
