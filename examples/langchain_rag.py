"""Retrieval with LangChain, ending first in the ensemble and then in PEDAL."""

from pathlib import Path

from langchain_core.embeddings import Embeddings
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from sentence_transformers import SentenceTransformer

from langchain_ensembles import ChatPToco, PedalChain


class LocalEmbeddings(Embeddings):
    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")

    def embed_documents(self, texts):
        return self.encoder.encode(texts).tolist()

    def embed_query(self, text):
        return self.encoder.encode(text).tolist()


texts = [path.read_text(encoding="utf-8") for path in Path(__file__).with_name("documents").iterdir()]
retriever = InMemoryVectorStore.from_texts(texts, LocalEmbeddings()).as_retriever(search_kwargs={"k": 1})
retrieve = {"context": retriever | (lambda found: found[0].page_content), "question": RunnablePassthrough()}

model = ChatPToco(models=["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"], max_tokens=48)
prompt = ChatPromptTemplate([("system", "Answer from this text: {context}"), ("human", "{question}")])
reply = (retrieve | prompt | model).invoke("Who designed the footbridge?")
print(reply.text, f"(the members agreed in {reply.response_metadata['agreement']:.0%} of the rounds)")

# PEDAL takes the same variables. Its exemplars show the style of answer that is wanted.
examples = [
    {"question": "When does the ferry leave?", "answer": "At noon."},
    {"question": "Who keeps the lighthouse?", "answer": "The harbour board."},
    {"question": "How long is the trail?", "answer": "Six miles."},
]
print((retrieve | PedalChain(model, examples, n_shots=2)).invoke("What is the market known for?").text)
