import pytest

from tests.learning.traffic import Teacher, ask_all, learning, questions


@pytest.fixture(scope="package")
def trained(tmp_path_factory):
    """A folder with 100 rows, and a student that is promised to be 90% right."""
    folder, asked = tmp_path_factory.mktemp("trained"), questions(100)
    with learning(folder, Teacher()) as pedal:
        ask_all(pedal, [*asked, asked[0]])
    return folder
