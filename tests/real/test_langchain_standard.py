import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests

from langchain_ensembles import ChatPToco

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*has no effect here"),
]


class TestStandardIntegration(ChatModelIntegrationTests):
    @pytest.fixture(autouse=True)
    def _ensemble(self, remembering_pair):
        self.ensemble = remembering_pair

    @property
    def chat_model_class(self):
        return ChatPToco

    @property
    def chat_model_params(self):
        return {"ensemble": self.ensemble, "timeout": 300}

    @property
    def supports_json_mode(self):
        return True

    @property
    def supports_anthropic_inputs(self):
        return True

    @property
    def supports_model_override(self):
        return False  # an ensemble is its members
