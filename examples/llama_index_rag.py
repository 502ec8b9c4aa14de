"""Retrieval with LlamaIndex. Every model is local, and no key is needed."""

from pathlib import Path

from llama_index.core import SimpleDirectoryReader, VectorStoreIndex
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.embeddings.huggingface import HuggingFaceEmbedding

from llama_index.llms.ensembles import PedalSynthesizer, PTocoLLM

documents = SimpleDirectoryReader(Path(__file__).with_name("documents")).load_data()
index = VectorStoreIndex.from_documents(
    documents, embed_model=HuggingFaceEmbedding("sentence-transformers/all-MiniLM-L6-v2")
)

llm = PTocoLLM(models=["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"], max_tokens=48)
print(index.as_query_engine(llm=llm, similarity_top_k=1).query("Who designed the footbridge?"))

# PEDAL as the engine's last step. Its exemplars show the style of answer that is wanted.
examples = [
    {"question": "When does the ferry leave?", "answer": "At noon."},
    {"question": "Who keeps the lighthouse?", "answer": "The harbour board."},
    {"question": "How long is the trail?", "answer": "Six miles."},
]
engine = RetrieverQueryEngine(index.as_retriever(similarity_top_k=1), PedalSynthesizer(llm, examples, n_shots=2))
response = engine.query("What is the market known for?")
print(response, "from", response.source_nodes[0].metadata["file_name"])
