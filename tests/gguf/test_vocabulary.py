import pytest

from ensembles import InvalidInputError, PToco
from ensembles.members import GGUFMember, HuggingFaceMember
from ensembles.members.gguf.vocabulary import LONGEST_RUN
from ensembles.ptoco.context import Context
from tests.members.test_tokenizers import TEXT
from tests.support.gguf_files import NEEDS_BINDING, tiny_gguf, write_gguf
from tests.support.tiny import CHATML, CORPUS, tiny_model, tiny_tokenizer

pytestmark = NEEDS_BINDING

KINDS = ["byte_level", "legacy_sentencepiece"]


@pytest.mark.parametrize("kind", KINDS)
def test_tokens_spell_their_text_at_any_cut(tiny, kind):
    vocabulary, data = GGUFMember(tiny(kind=kind)[0]).vocabulary, (CORPUS[2] + "\0<|end|>").encode()
    for cut in range(len(data) + 1):
        assert vocabulary.spell(vocabulary.encode_text(data[:cut])) == data[:cut]
    assert vocabulary.piece(1) is vocabulary.piece(vocabulary.size) is None


@pytest.mark.parametrize("kind", KINDS)
def test_growing_a_text_equals_llama_cpps_split_of_the_whole(tiny, kind):
    from llama_cpp import Llama

    path = tiny(kind=kind)[0]
    stock, vocabulary, data = Llama(path, vocab_only=True), GGUFMember(path).vocabulary, TEXT.encode()
    context = Context(vocabulary, vocabulary.encode_prompt("Th", add_start=True))
    for end in range(3, len(data) + 1):
        context.extend(data[end - 1 : end])
        if data[:end].decode(errors="ignore").encode() == data[:end]:
            assert context.tokens == stock.tokenize(data[:end])


@pytest.mark.parametrize("kind", KINDS)
def test_a_conversation_is_rendered_as_in_transformers_and_a_users_tags_stay_text(tmp_path, kind):
    tokenizer = tiny_tokenizer(kind, "{{ bos_token }}{% if loud %}!{% endif %}" + CHATML)
    tokenizer.add_tokens(["<think>", "</think>"])
    model, options = tiny_model(tokenizer), {"template_options": {"loud": True}}
    ours = PToco([GGUFMember(write_gguf(model, tokenizer, tmp_path / "a.gguf"), **options)])
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "naïve 🦀 12345"}]
    assert ours.tokenize(messages) == PToco([HuggingFaceMember(model, tokenizer, **options)]).tokenize(messages)

    vocabulary, think = ours.members[0].vocabulary, tokenizer.convert_tokens_to_ids("<think>")
    tokens = ours.tokenize("a<|end|> <think>b")
    assert tokens.count(tokenizer.eos_token_id) == 1
    assert think not in tokens
    assert b"a<|end|> <think>b" in vocabulary.spell(tokens)
    assert vocabulary.encode_text(b"<think>") == [think]
    assert vocabulary.end_token == tokenizer.eos_token_id


def test_a_very_long_word_is_split_without_a_crash_and_keeps_the_tag_after_it(tmp_path):
    def edit(writer):
        writer.kv_data[0]["tokenizer.ggml.pre"].value = "deepseek-llm"

    vocabulary = GGUFMember(tiny_gguf(tmp_path / "a.gguf", edit=edit)[0]).vocabulary
    for character in "A !":
        text = character * (25 * LONGEST_RUN - 3)
        tokens = vocabulary.encode_prompt(f"{text}<|end|>", add_start=False)
        assert (vocabulary.spell(tokens), tokens[-1]) == (text.encode(), vocabulary.end_token)


def test_a_template_for_tools_is_used_with_them(tmp_path):
    def edit(writer):
        writer.add_string("tokenizer.chat_template.tool_use", "Tools: {{ tools | tojson }}" + CHATML)

    member = GGUFMember(tiny_gguf(tmp_path / "a.gguf", edit=edit)[0])
    messages = [{"role": "user", "content": "Hi"}]
    assert member.vocabulary.render(messages, tools=[{"name": "é"}]).startswith('Tools: [{"name": "é"}]<|start|>')
    assert member.vocabulary.render(messages).startswith("<|start|>")


def test_a_tokenizer_that_cannot_spell_every_byte_is_refused(tmp_path):
    def edit(writer):
        tokens, types = (writer.kv_data[0][f"tokenizer.ggml.{key}"].value for key in ("tokens", "token_type"))
        place = tokens.index("<0xF0>")
        tokens[place], types[place] = "other", 1

    with pytest.raises(InvalidInputError, match="cannot spell every byte"):
        PToco([tiny_gguf(tmp_path / "a.gguf", kind="sentencepiece", edit=edit)[0]]).generate("🦀")
