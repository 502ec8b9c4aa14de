import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests

from langchain_ensembles import ChatPToco
from tests.support.models import GRANITE, SMOL

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("pair"),
    pytest.mark.filterwarnings("ignore:.*has no effect here"),
]


class TestStandardIntegration(ChatModelIntegrationTests):
    @property
    def chat_model_class(self):
        return ChatPToco

    @property
    def chat_model_params(self):
        return {"models": [SMOL, GRANITE], "weights": [1, 2], "timeout": 300}

    @property
    def supports_json_mode(self):
        return True

    @property
    def supports_anthropic_inputs(self):
        return True

    @property
    def supports_model_override(self):
        return False  # an ensemble is its members
