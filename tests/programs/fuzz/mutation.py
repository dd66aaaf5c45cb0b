"""Changes to a valid input that keep its msgpack or JSON whole, and so get past the decoder."""

import json

import msgpack

ODD = [
    *(None, True, False, 0, 1, -1, 255, 256, 2**31, 2**53 - 1, 2**63 - 1, 2**63, 2**64 - 1, -(2**63)),
    *(253402300799999, 0.5, 1e-9, -1.0, 1e308, float("inf"), float("nan")),
    *("", " ", "\0", "a\0b", "/\0", "\n", "\x1b[2J", "%", "'", '"', "*", "/", "//", ".", "..", "~", "@", ":"),
    *(
        "a/",
        "/a",
        "²",
        "İ",
        "\U0001f600",
        "9" * 5000,
        "x" * 65,
        "x" * 201,
        "x" * 300,
        "/x" * 2047,
        "x" * 4097,
    ),
    *("[" * 5000, "1e999", '"\\ud800"', "m_" + "a" * 20, "b_" + "a" * 20, "a" * 32, "@all", "here/shell/\0"),
    *(b"", b"\xff", bytes(32), [], [[]], [""], ["\0"], [None], {}, {"": None}),
]


def mutate(data, rng, donors=()):
    """One change. `donors` are other valid inputs, whose parts may be grafted in."""
    for load, dump in ((msgpack.unpackb, msgpack.packb), (json.loads, _json)):
        try:
            value = load(data)
        except (ValueError, RecursionError):
            continue
        if rng.random() < 0.9:
            try:
                grafts = [box[key] for box, key in _places([load(rng.choice(donors or [data]))])]
                return dump(_changed(value, rng, grafts))
            except (ValueError, TypeError, RecursionError):
                break
    return _spliced(data, rng, str(rng.choice(ODD)).encode() if rng.random() < 0.5 else rng.randbytes(1))


def _json(value):
    return json.dumps(value, default=repr).encode()


def _places(box):
    for key in box if isinstance(box, dict) else range(len(box)):
        yield box, key
        if isinstance(box[key], dict | list):
            yield from _places(box[key])


def _changed(value, rng, grafts):
    root = [value]
    box, key = rng.choice(list(_places(root)))
    old, way = box[key], rng.randrange(10)
    if way == 0 and box is not root:
        del box[key]
    elif way == 1 and isinstance(old, list):
        box[key] = old * rng.choice([2, 65, 257])
    elif way == 2 and isinstance(old, str):
        box[key] = _spliced(old, rng, str(rng.choice(ODD)))
    elif way == 2 and isinstance(old, bytes):
        box[key] = _spliced(old, rng, rng.randbytes(1))
    else:
        pool = grafts if way < 5 else ODD
        alike = [one for one in pool if type(one) is type(old)]
        box[key] = rng.choice(alike if alike and old is not None and way < 9 else pool)
    return root[0]


def _spliced(whole, rng, piece):
    start = rng.randint(0, len(whole))
    return whole[:start] + piece + whole[start + rng.choice([0, 1, 1, len(whole)]) :]
