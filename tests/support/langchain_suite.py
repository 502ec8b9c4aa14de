"""LangChain's integration suite, told what every chat model of ours supports."""

from langchain_tests.integration_tests import ChatModelIntegrationTests


class IntegrationSuite(ChatModelIntegrationTests):
    @property
    def supports_json_mode(self):
        return True

    @property
    def supports_anthropic_inputs(self):
        return True

    @property
    def supports_model_override(self):
        return False  # an ensemble is its models
