"""The rows of the fit on conversations that release 49bc4ea saved, and the questions that it was asked."""

from tests.pedal.tasks import varied

PROMPT = "{question}\n\n{body}"


def log(rows):
    turns = [(("user", row["question"]), ("assistant", row["answer"])) for row in rows]
    messages = [{"role": role, "content": text} for pair in turns for role, text in pair]
    return {"messages": messages, "body": f"{rows[0]['question']}. " * 4}


ROWS = varied(36, noise=0.3)
LOGS = [log(ROWS[start : start + 3]) for start in range(0, len(ROWS), 3)]
ASKED = [{"question": row["question"], "body": "app login screen crash " * 9} for row in varied(4, seed=1)]
