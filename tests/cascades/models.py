"""Functions that stand for cheap and dear models."""

import random
import re


def named(name, function):
    function.__name__ = function.__qualname__ = name
    return function


def saying(reply, name="model"):
    return named(name, lambda messages: reply)


def down(error):
    def model(messages):
        raise error

    return model


def tripling(name, wrong, asked=None):
    """It triples the question's number, and on a share of the questions makes a mistake of its own."""

    def model(messages):
        number = int(re.search(r"\d+", messages[-1]["content"])[0])
        if asked is not None:
            asked.append((name, number))
        slip = sum(name.encode()) if random.Random(f"{name} {number}").random() < wrong else 0
        return f"I am {name}, and I add {number} three times. The answer is {3 * number + slip}."

    return named(name, model)


def rows(numbers):
    return [{"question": f"What is {number} times three?", "answer": str(3 * number)} for number in numbers]
