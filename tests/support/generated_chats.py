"""Seeded conversations in which every part is a word that occurs nowhere else."""

import itertools
import random
import re

WORD = re.compile(r"r(\d+)w\d+z")


def words_of(value):
    return [match[0] for match in WORD.finditer(str(value))]


def is_learnt(message):
    return message["role"] == "assistant" and message.get("weight", 1) == 1


def generate_chat(number):
    """A row in the form that transformers documents. Few rows have every feature at once."""
    chance = random.Random(number)
    counter = itertools.count()
    reasons, calls, marks = (chance.random() < share for share in (0.4, 0.35, 0.3))

    def word():
        return f"r{number}w{next(counter)}z"

    def text():
        return chance.choice(["{}", "{} and\n\n{}", 'Köln: "{}" <b>{}</b>']).format(word(), word())

    def assistant(**fields):
        message = {"role": "assistant", **fields}
        if reasons and chance.random() < 0.7:
            if chance.random() < 0.5:
                message["reasoning_content"] = text()
            else:
                message["content"] = f"<think>\n{text()}\n</think>\n\n{message['content']}"
        if marks:
            message["weight"] = chance.choice([0, 1, 1])
        return message

    def call():
        function = {"name": word(), "arguments": {"place": text(), "days": 3}}
        return {"id": f"call{next(counter):05}", "type": "function", "function": function}

    row = {"messages": []}
    messages = row["messages"]
    if chance.random() < 0.4:
        messages.append({"role": "system", "content": text()})
    for _ in range(chance.choice([1, 2, 3, 8])):
        messages.append({"role": "user", "content": text()})
        while calls and chance.random() < 0.4:
            made = [call() for _ in range(chance.choice([1, 1, 1, 2]))]
            messages.append(assistant(content=chance.choice(["", "", text()]), tool_calls=made))
            messages += [{"role": "tool", "tool_call_id": c["id"], "content": text()} for c in made]
        messages.append(assistant(content=text()))
    messages[-1].pop("weight", None)
    if calls and chance.random() < 0.7:
        parameters = {"type": "object", "properties": {"place": {"type": "string"}}}
        function = {"name": word(), "description": "Looks.", "parameters": parameters}
        row["tools"] = [{"type": "function", "function": function}]
    return row
