"""Searches for slow inputs: `python -m tests.fuzz.slow SECONDS`. Add each kind that it finds to benchmarks/large.py.

An input is a prefix, a repeated unit and a suffix. The slowest ones so far are mutated.
"""

import random
import sys
import time

from sandbox_escape import Scanner
from sandbox_escape.packs.loader import load_builtin_patterns

INPUT_BYTES, MAX_SECONDS_PER_MEGABYTE = 200_000, 0.4
SCANNER = Scanner("extended")
WORDS = [
    word
    for pattern in load_builtin_patterns().values()
    for group in pattern.matches
    for text in group.examples
    for word in text.split()
]
SYNTAX_FRAGMENTS = [
    *"\"'`\\ \n[]{}(),:=|&;$%+-./<>#a1",
    *[
        r"YWFh",
        r"6162",
        r"%41",
        r"\x41",
        r"\u0041",
        r"\\",
        r"\"",
        r"$IFS",
        r"../",
        r"0x7f",
        r"pwd=",
        r"<<E",
        r"é",
        r"ａ",
    ],
]
generator = random.Random()


def choose_fragment():
    return generator.choice(WORDS if generator.random() < 0.3 else SYNTAX_FRAGMENTS)


def mutate_parts(parts):
    parts = [list(part) for part in parts]
    for _ in range(generator.randint(1, 3)):
        part = generator.choice([*parts, parts[1]])
        index = generator.randint(0, len(part))
        part[index : index + generator.randint(0, 1)] = [choose_fragment()] * generator.randint(0, 1)
    return parts if parts[1] else mutate_parts(parts)


def measure_seconds_per_megabyte(parts, size=INPUT_BYTES):
    prefix, unit, suffix = map("".join, parts)
    text = (prefix + unit * (size // len(unit.encode())) + suffix).encode()
    start_time = time.process_time()
    SCANNER.scan(text)
    return (time.process_time() - start_time) * 1e6 / len(text)


def main(duration_seconds):
    slowest, deadline = [], time.monotonic() + duration_seconds
    while time.monotonic() < deadline:
        random_parts = [
            [choose_fragment() for _ in range(generator.randint(min_length, 4))] for min_length in (0, 1, 0)
        ]
        parts = mutate_parts(generator.choice(slowest)[1]) if slowest and generator.random() < 0.4 else random_parts
        slowest = sorted([*slowest, (measure_seconds_per_megabyte(parts), parts)], reverse=True)[:8]
    # The fixed part of the budget is spread over more bytes here.
    confirmed = [
        (measure_seconds_per_megabyte(parts, 5 * INPUT_BYTES), ["".join(part) for part in parts])
        for _, parts in slowest[:4]
    ]
    for cost, parts in confirmed:
        print(f"{cost:.2f} s/MB: {parts}")
    return max(confirmed)[0] > MAX_SECONDS_PER_MEGABYTE


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1])))
