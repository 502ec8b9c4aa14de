"""LangChain's standard suite through `ChatOpenAI`. By default it leaves out images, audio and PDFs."""

import pytest
from langchain_openai import ChatOpenAI

from tests.support.langchain_suite import IntegrationSuite
from tests.support.serving import serving

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def api(remembering_pair):
    with serving(remembering_pair, max_tokens=64) as api:
        yield api


class TestStandardIntegration(IntegrationSuite):
    @pytest.fixture(autouse=True)
    def _address(self, api):
        self.base_url = f"{api.url}/v1"

    @property
    def chat_model_class(self):
        return ChatOpenAI

    @property
    def chat_model_params(self):
        return {
            "model": "ensemble",
            "base_url": self.base_url,
            "api_key": "unused",
            "stream_usage": True,
            "max_retries": 0,
        }
