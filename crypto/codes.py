"""Makes and reads pairing codes. A code is a public number and five secret words, easy to read aloud.

The number is announced over mDNS, so that a joiner finds its own inviter among several. The words hold the 40
secret bits.
"""

import re
import secrets

from crypto.codec import ProtocolError

SECRET_WORDS = 5

# No two of these 256 common words are one typing slip apart. So a slip is caught before it is sent, and does
# not use up one of the invitation's guesses.
_WORDS = """
acorn actor album almond anchor apple apron arrow artist atlas autumn bacon badger bagel bamboo banjo barrel
basket beaver bicycle biscuit blanket blossom bottle bridge bronze bubble bucket buffalo cabin cactus camel
candle canyon captain carpet castle cherry chimney circus cloud cobra coffee comet copper cotton crayon
cricket crystal daisy dancer denim dentist diamond doctor dolphin dragon drum eagle echo eclipse elbow
elephant engine envelope fabric falcon farmer feather fence flag flute forest fossil fountain fox frog
galaxy garden garlic giant ginger giraffe glacier glove goblin gorilla granite grape gravy guitar hammer
harvest hazel helmet hermit hippo hockey honey horizon hotel iceberg igloo insect island ivory jacket jaguar
jasmine jelly jigsaw journal judge juice jungle kangaroo kayak kettle kingdom kitchen kiwi koala ladder
lagoon lantern laptop lava lemon leopard library lion lobster magnet magpie mango maple marble meadow
mermaid mirror monkey mosaic muffin museum mustard napkin nectar needle nephew ninja noodle notebook nugget
nurse nutmeg oasis ocean octopus olive onion opera orange orbit ostrich otter oven oyster palace panda paper
parrot peanut pebble pelican pencil penguin piano picnic pigeon pillow pirate pizza planet plum pony potato
pretzel pumpkin puzzle pyramid quilt rabbit radio rainbow raven ribbon river robot rocket ruby saddle sailor
salad salmon sandwich scarf shadow shovel silver sofa spider spinach sponge squirrel statue sugar sunset
swan table taxi teapot temple tennis thunder tiger toast tomato tractor trophy trumpet tulip tunnel turtle
umbrella uncle unicorn valley vanilla velvet village vinegar violin volcano waffle wagon walnut walrus
whistle window wizard wolf yellow yoga zebra zigzag zipper
"""
WORDS = tuple(_WORDS.split())


def new_code() -> str:
    number = 100 + secrets.randbelow(900)
    return "-".join([str(number), *(secrets.choice(WORDS) for _ in range(SECRET_WORDS))])


def code_number(code: str) -> str:
    """Return the public part of a normalized code."""
    return code.partition("-")[0]


def normalize_code(text: str) -> str:
    """Return the code as `new_code` wrote it, whatever its letter case and separators."""
    parts = re.findall(r"[0-9]+|[^\W\d_]+", text.lower())
    if len(parts) != 1 + SECRET_WORDS or not re.fullmatch("[1-9][0-9]{2}", parts[0]):
        raise ProtocolError(f"a code is a three-digit number and {SECRET_WORDS} words")
    for word in parts[1:]:
        if word not in WORDS:
            import difflib  # It is imported late, to keep an idle daemon small.

            near = difflib.get_close_matches(word, WORDS, n=1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            raise ProtocolError(f"no code has the word {word!r}{hint}")
    return "-".join(parts)
