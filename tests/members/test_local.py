"""When a member that is not loaded looks at its files."""

from ensembles import PToco
from ensembles.members import HuggingFaceMember
from ensembles.members.huggingface import member as module
from tests.support.tiny import save_tiny


def test_requests_do_not_look_at_the_files_of_a_member_without_a_say(folders, monkeypatch):
    ensemble = PToco(folders[:2], weights=[1, 0])
    text, looks = ensemble.generate("The fox", max_tokens=2).text, []
    monkeypatch.setattr(module, "stamp", lambda *names: looks.append(names))
    assert ensemble.generate("The fox", max_tokens=2).text == text
    assert looks == []


def test_the_first_request_uses_the_tokenizer_that_came_with_the_weights(tmp_path):
    early = PToco([HuggingFaceMember(save_tiny(tmp_path))])
    before = early.tokenize("The fox")
    late = PToco([save_tiny(tmp_path, "sentencepiece", seed=1)])
    assert early.generate("The fox", max_tokens=5).text == late.generate("The fox", max_tokens=5).text
    assert early.tokenize("The fox") == late.tokenize("The fox") != before
