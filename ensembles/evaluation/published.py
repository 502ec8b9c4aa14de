"""The papers' published data sets, from their upstream files or from the hub."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.rows.files import Row, read_text
from ensembles.rows.records import json_records

Record = Mapping[str, Any]
HUB_EXEMPLARS = 1000


@dataclass(frozen=True)
class DataSet:
    convert: Callable[[Record], Row]
    hub_id: str
    config: str | None
    split: str
    exemplar_split: str | None

    def from_file(self, path: Path) -> list[Row]:
        rows = []
        for place, record in json_records(path, read_text(path)):
            try:
                rows.append(self.convert(record))
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise InvalidInputError(
                    f"{path}, {place}: not in this task's upstream format ({error!r}). "
                    "For a file of your own, leave out --task."
                ) from None
        return rows

    def from_hub(self, split: str) -> list[Row]:
        try:
            from datasets import load_dataset

            records = load_dataset(self.hub_id, self.config, split=split)
        except (ImportError, OSError, ValueError) as error:
            raise InvalidInputError(
                f"Cannot get {self.hub_id} from the hub ({error}). That needs a connection and the `hub` extra. "
                "Or pass the upstream file with --data."
            ) from error
        return [self.convert(record) for record in records]


def _gsm8k(record: Record) -> Row:
    working, answer = record["answer"].split("####")
    working = " ".join(re.sub("<<.*?>>", "", working).split())
    return Row(record["question"], answer.strip(), f"{working} The answer is {answer.strip()}.")


def _svamp(record: Record) -> Row:
    body = record["Body"].strip()
    question = f"{body}{'' if body.endswith(('.', '?', '!', ',')) else '.'} {record['Question'].strip()}"
    equation, answer = (re.sub(r"\.0\b", "", str(record[key])) for key in ("Equation", "Answer"))
    equation = re.sub(r"^\( (.*) \)$", r"\1", equation).replace("( ", "(").replace(" )", ")")
    return Row(question, answer, f"{equation} = {answer}")


def _aqua(record: Record) -> Row:
    options = " ".join(f"({option[0]}) {option[2:].strip()}" for option in record["options"])
    working = " ".join(record["rationale"].split())
    answer = record["correct"]
    return Row(f"{record['question']}\nOptions: {options}", answer, f"{working}. The answer is ({answer}).")


def _arc(record: Record) -> Row:
    if isinstance(record["question"], str):
        stem, labels, texts = record["question"], record["choices"]["label"], record["choices"]["text"]
    else:
        stem = record["question"]["stem"]
        labels, texts = ([choice[key] for choice in record["question"]["choices"]] for key in ("label", "text"))
    options = [f"({'ABCDE'[index]}) {text}" for index, text in enumerate(texts)]  # some rows label by digit
    right = labels.index(record["answerKey"])
    return Row(f"{stem}\nOptions: {' '.join(options)}", "ABCDE"[right], options[right])


def _word_sort(record: Record) -> Row:
    return Row(record["input"], record["target"], record["target"])


DATA_SETS = {
    "gsm8k": DataSet(_gsm8k, "openai/gsm8k", "main", "test", f"train[:{HUB_EXEMPLARS}]"),
    "svamp": DataSet(_svamp, "ChilleD/SVAMP", None, "test", "train"),
    "aqua": DataSet(_aqua, "deepmind/aqua_rat", "raw", "validation", f"train[:{HUB_EXEMPLARS}]"),
    "arc": DataSet(_arc, "allenai/ai2_arc", "ARC-Challenge", "validation", "train"),
    "word-sort": DataSet(_word_sort, "SaylorTwift/bbh", "word_sorting", "test", None),
}
