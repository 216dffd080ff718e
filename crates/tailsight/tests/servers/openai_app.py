"""An app on the real `openai` client. Usage: BASE_URL SCENARIO [COUNT]. It prints what it was told."""

import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from openai import OpenAI

client = OpenAI(
    base_url=sys.argv[1], api_key="sk-not-to-be-kept", max_retries=0, timeout=120
)
RULES = (
    "Answer in one short sentence, and never promise a delivery date. Returns are free for thirty "
    "days if the goods are unused. A refund goes to the card that paid, within a week. Do not talk "
    "about other shops, or guess at prices. If a parcel is late, ask for its number first. Gift "
    "cards never expire, and cannot be changed into cash. Bicycles come with two years of repairs, "
    "and helmets with none. Pass any complaint about a driver on to the night desk. Opening hours "
    "are nine to six, and ten to four on Sundays. Wholesale orders need a written quote. Finally, "
    "thank each customer once, and use no emoji."
)


def ask(question, system="Be brief.", tokens=4, **more):
    messages = [
        {"role": "system", "content": system},
        {"role": "user", "content": question},
    ]
    settings = {
        "model": "smol",
        "messages": messages,
        "max_tokens": tokens,
        "temperature": 0,
    }
    return client.chat.completions.create(**settings, **more)


def streamed(question, **more):
    chunks = ask(question, stream=True, stream_options={"include_usage": True}, **more)
    return [[choice.delta.content for choice in chunk.choices] for chunk in chunks]


def question(nth):
    return f"Where is order {100 + nth}?"


def replies(_):
    # What a server takes from its cache can change a reply, so each begins with the same there.
    ask("Name a colour.")
    whole = ask("Name a colour.")
    events = client.responses.create(
        model="smol",
        input="Name a colour.",
        max_output_tokens=4,
        temperature=0,
        stream=True,
    )
    return {
        "responses": [[event.type, getattr(event, "delta", None)] for event in events],
        "whole": [whole.choices[0].message.content, whole.usage.total_tokens],
        "streamed": streamed("Name a colour."),
        "models": [model.id for model in client.models.list()],
    }


def steady(count):
    return [streamed(question(nth)) for nth in range(count)]


def burst(count):
    with ThreadPoolExecutor(count) as pool:
        return steady(2 * count) + list(pool.map(streamed, map(question, range(count))))


def timestamped(count):
    # A clock of its own, since a real one differs at another character when the minute turns.
    def system(nth):
        return f"You help in a shop. The time is 2026-03-01T09:30:{nth:02}. {RULES}"

    return [streamed(question(nth), system=system(nth)) for nth in range(count)]


def healthy(seconds):
    dice, end, said = random.Random(1), time.monotonic() + seconds, []
    while time.monotonic() < end:
        said.append(streamed(question(dice.randrange(900)), system=RULES, tokens=8))
        time.sleep(dice.expovariate(2))
    return said


scenarios = {it.__name__: it for it in (replies, steady, burst, timestamped, healthy)}
print(json.dumps(scenarios[sys.argv[2]](int(sys.argv[3]) if sys.argv[3:] else 0)))
