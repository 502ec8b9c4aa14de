"""An offline batch on Ray Data. Needs the `ray` extra."""

import ray

from ensembles import PToco


class Answer:
    def __init__(self, ensemble):
        # Only the configuration travelled here. Each actor loads the weights on its first batch.
        self.ensemble = ensemble

    def __call__(self, batch):
        replies = self.ensemble.generate_many(batch["prompt"].tolist(), max_tokens=16)
        return {**batch, "answer": [reply.text for reply in replies]}


ray.init(include_dashboard=False)
ensemble = PToco(["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"])
prompts = ray.data.from_items([{"prompt": f"What is the capital of {c}?"} for c in ["France", "Japan", "Peru"]])

# On a cluster, raise the pool's size and give each actor a GPU with num_gpus=1.
answers = prompts.map_batches(
    Answer, fn_constructor_args=[ensemble], batch_size=64, compute=ray.data.ActorPoolStrategy(size=1), num_cpus=1
)
for row in answers.take_all():
    print(row["answer"])
ray.shutdown()
