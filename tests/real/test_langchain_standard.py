import pytest

from langchain_ensembles import ChatPToco
from tests.support.langchain_suite import IntegrationSuite

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*has no effect here"),
]


class TestStandardIntegration(IntegrationSuite):
    @pytest.fixture(autouse=True)
    def _ensemble(self, remembering_pair):
        self.ensemble = remembering_pair

    @property
    def chat_model_class(self):
        return ChatPToco

    @property
    def chat_model_params(self):
        return {"ensemble": self.ensemble, "timeout": 300}
