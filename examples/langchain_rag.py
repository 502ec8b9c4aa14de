"""Retrieval with LangChain: an answer is checked and names its source, and a question without one is declined."""

from pathlib import Path

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from sentence_transformers import SentenceTransformer

from langchain_ensembles import ChatPedal


class LocalEmbeddings(Embeddings):
    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")

    def embed_documents(self, texts):
        return self.encoder.encode(texts).tolist()

    def embed_query(self, text):
        return self.encoder.encode(text).tolist()


paths = sorted(Path(__file__).with_name("documents").iterdir())
documents = [Document(path.read_text(encoding="utf-8"), metadata={"file_name": path.name}) for path in paths]
retriever = InMemoryVectorStore.from_documents(documents, LocalEmbeddings()).as_retriever()

prompt = ChatPromptTemplate([("system", "Answer from this text: {context}"), ("human", "{question}")])
model = ChatPedal(
    models=["ibm-granite/granite-4.0-350m"],
    prompt=prompt,
    max_tokens=48,
    min_confidence=0.5,
    decline_with="The documents do not say.",
)
chain = {"context": retriever, "question": RunnablePassthrough()} | model

for question in ("Who designed the footbridge?", "How deep is the harbour?"):
    reply = chain.invoke(question)
    print(f"{question} {reply.text} (confidence {reply.response_metadata['confidence']:.2f})")
    for source in reply.response_metadata["pedal"]["sources"]:
        print(f"  {source['metadata']['file_name']}: {source['quote']}")
