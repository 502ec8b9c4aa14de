import subprocess
import sys

import pytest

from ensembles import InvalidInputError, PToco
from ensembles.members import GGUFMember


def test_the_error_gives_the_install_line():
    program = "import sys, ensembles; sys.modules['llama_cpp'] = None; ensembles.PToco(['a.gguf']).generate('Hi')"
    stderr = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert 'InvalidInputError: A GGUF model needs llama-cpp-python: pip install "llm-ensembles[gguf]"' in stderr


def test_a_name_says_which_kind_of_member_it_is():
    members = PToco(["a.gguf", "models/B.GGUF", "ollama://fox", "org/model"]).members
    assert [type(member) is GGUFMember for member in members] == [True, True, True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantization": "Q8_0"}, "choose among a hub repository's files"),
        ({"gpu_layers": -2}, "Invalid gpu_layers"),
        ({"cache_token": 5}, "cache_tokens"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(options, message):
    with pytest.raises(InvalidInputError, match=message):
        GGUFMember("a.gguf", **options)
