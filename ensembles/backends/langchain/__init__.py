"""Asking any LangChain model. It is imported only when there is one."""
