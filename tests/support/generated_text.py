"""Seeded strings that mix scripts, white space, digits and special tokens."""

import random

BLOCKS = [
    (0x20, 0x7E),
    (0x00, 0xFF),
    (0x100, 0x36F),  # extended Latin, combining marks
    (0x370, 0x52F),  # Greek, Cyrillic
    (0x590, 0x6FF),  # Hebrew, Arabic
    (0x900, 0xDFF),  # Indic scripts
    (0xE00, 0xFFF),  # Thai, Lao, Tibetan
    (0x1100, 0x11FF),  # Hangul jamo
    (0x1AB0, 0x1FFF),
    (0x2000, 0x2BFF),  # spaces, punctuation, symbols
    (0x3000, 0x33FF),  # kana
    (0x4E00, 0x9FFF),
    (0xAC00, 0xD7A3),
    (0xF900, 0xFFFF),  # compatibility forms
    (0x10000, 0x1FFFF),
    (0x1F300, 0x1FAFF),  # emoji
    (0xE000, 0x10FFFF),
]
WORDS = [
    *[
        "the",
        "quick",
        "tokenizer",
        "international",
        "x",
        "=",
        "f(y);",
        "https://a.b/c?d=1",
        "3.14159",
        "1,000,000",
        "2024",
    ],
    *[
        "don't",
        "I'LL",
        "we'Re",
        "she'd",
        "'tis",
        "'ſ",
        "İstanbul",
        "straße",
        "naïve",
        "привет",
        "你好世界",
        "こんにちは",
        "²¼٣",
    ],
    *[" ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", " \n ", "\u00a0", "\u3000", "▁"],
    *["e\u0301", "a\u0323\u0307", "👩\u200d👩\u200d👧", "...", "!?", "--", "'", "_", "<", "。，"],
]


def generate(count, seed, special_tokens=()):
    rng = random.Random(seed)

    def part():
        kind = rng.random()
        if kind < 0.6:
            return rng.choice(WORDS)
        if kind < 0.7 and special_tokens:
            return rng.choice(special_tokens)
        first, last = rng.choice(BLOCKS)
        return "".join(chr(rng.randint(first, last)) for _ in range(rng.randint(1, 5)))

    return ["".join(part() for _ in range(rng.randint(1, 12))) for _ in range(count)]
