"""Retrieval with LlamaIndex: an answer is checked and names its source, and a question the nodes lack is declined.

The index needs an embedder: pip install llama-index-embeddings-huggingface
"""

from pathlib import Path

from llama_index.core import SimpleDirectoryReader, VectorStoreIndex
from llama_index.embeddings.huggingface import HuggingFaceEmbedding

from llama_index.llms.ensembles import PedalSynthesizer, PTocoLLM

documents = SimpleDirectoryReader(Path(__file__).with_name("documents")).load_data()
index = VectorStoreIndex.from_documents(
    documents, embed_model=HuggingFaceEmbedding("sentence-transformers/all-MiniLM-L6-v2")
)

llm = PTocoLLM(models=["ibm-granite/granite-4.0-350m"], max_tokens=48)
synthesizer = PedalSynthesizer(llm, min_confidence=0.5, decline_with="The documents do not say.")
engine = index.as_query_engine(llm=llm, response_synthesizer=synthesizer, similarity_top_k=3)

for question in ("What is the market known for?", "How deep is the harbour?"):
    response = engine.query(question)
    print(f"{question} {response} (confidence {response.metadata['confidence']:.2f})")
    for source in response.metadata["pedal"]["sources"]:
        print(f"  {source['metadata']['file_name']}: {source['quote']}")
