"""Many streaming clients at once, of which every fifth hangs up after its first text."""

import asyncio

import openai

from ensembles import PToco
from ensembles.members import HuggingFaceMember
from tests.support.serving import asking
from tests.support.tiny import tiny_model, tiny_tokenizer

SHORT, ENDLESS = 6, 2000


def endless_pair():
    """Tiny models that write until `max_tokens`, with a cache that a few crowds fill."""
    members = []
    for seed, kind in enumerate(["byte_level", "sentencepiece"]):
        tokenizer = tiny_tokenizer(kind)
        model = tiny_model(tokenizer, seed=seed, max_position_embeddings=4 * ENDLESS)
        members.append(member := HuggingFaceMember(model, tokenizer, cache_bytes=4 * 2**20))
        for token, row in enumerate(model.lm_head.weight.data):
            piece = token < len(tokenizer) and member.vocabulary.piece(token)
            row *= bool(piece and piece.isascii())  # an end token or a broken character could end the reply
    return PToco(members, threshold=0)


def crowd(url, prompts):
    """What those that stayed were told, by prompt."""

    async def ask(client, prompt, stays):
        fields = asking(prompt, stream=True, max_tokens=SHORT if stays else ENDLESS)
        async with await client.chat.completions.create(**fields) as chunks:
            texts = []
            async for chunk in chunks:
                texts.append(chunk.choices[0].delta.content or "")
                if texts[-1] and not stays:
                    return None
        return "".join(texts)

    async def everyone():
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
            return await asyncio.gather(*(ask(client, prompt, place % 5) for place, prompt in enumerate(prompts)))

    return {prompt: text for prompt, text in zip(prompts, asyncio.run(everyone()), strict=True) if text is not None}
