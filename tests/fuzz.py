"""Seeded fuzzers: `python tests/fuzz.py TARGET SECONDS [SEED]`.

The outcome must be the oracle's ids or one of raytok's errors. `make fuzz` adds the sanitizers.
A round returns whether it compared the kernel's ids with the oracle's; too few that did is a fault.
"""

import base64
import copy
import ctypes
import itertools
import json
import mmap
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import tokenizers
from generate import any_tiny_spec, awkward_text, tiny_text
from reference import both, load_both, mismatches, precompiled, source, write_spec

import raytok

MODELS = ["mmarco", "mxbai", "bge-base", "bge-v2-m3", "ms-marco"]
MODELS += ["modernbert", "smollm2", "roberta-prefixed", "llama3-like"]
JUNK = [None, -1, 0, 1, 2**31, 2**70, 1e300, -0.5, True, "", "a", " ", "\ud800", "A", [], [[]], {}]


def damage(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([0, 1, 1, 3, 30])):
        at = rng.randrange(len(data) + 1)
        size = rng.choice([0, 1, 1, 4])
        data[at : at + size] = rng.randbytes(size if rng.random() < 0.8 else rng.randrange(4))
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data)


def some_bytes(rng):
    if rng.random() < 0.1:
        return rng.randbytes(rng.randrange(40))
    return damage(rng, awkward_text(rng, rng.choice([4, 30, 30, 3000])).encode())


def check_bytes(rng, values, array):
    """Valid rows get the oracle's ids. Invalid ones are refused, if they were read."""
    tokenizer, oracle = both(rng.choice(MODELS))
    limit = rng.choice([None, None, rng.randrange(30)])
    batch = tokenizer.encode_batch(array, max_length=limit, add_special_tokens=False, errors="null")
    for value, got in zip(values, batch.to_arrow().to_pylist(), strict=True):
        text = value.decode(errors="replace")
        expected = oracle.encode(text, add_special_tokens=False).ids[:limit]
        if text.encode() == value:
            assert got == expected, value
        else:
            assert got is None or (limit is not None and got == expected), value
    return True


def fuzz_text(rng, folder):
    values = [some_bytes(rng) for _ in range(40)]
    return check_bytes(rng, values, pa.array(values).view(pa.string()))


def against_a_guard(data, at_end):
    """A buffer that ends where a page that cannot be read begins, or starts where one ends."""
    page = mmap.PAGESIZE
    inner = -(-len(data) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    start = page + (inner - len(data) if at_end else 0)
    memory[start : start + len(data)] = np.frombuffer(data, np.uint8)
    for guard in (0, page + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), page, 0) == 0
    return pa.py_buffer(memory[start : start + len(data)])


def fuzz_page_ends(rng, folder):
    values = [some_bytes(rng) for _ in range(rng.randint(1, 3))]
    kind, width = rng.choice([(pa.string(), np.int32), (pa.large_string(), np.int64)])
    offsets = np.cumsum([0, *map(len, values)], dtype=width).tobytes()
    buffers = [against_a_guard(data, rng.random() < 0.8) for data in (offsets, b"".join(values))]
    return check_bytes(rng, values, pa.Array.from_buffers(kind, len(values), [None, *buffers]))


def check_file(rng, path, make_text):
    """Return whether the kernel's ids were compared with the oracle's."""
    try:
        tokenizer = raytok.Tokenizer.from_pretrained(path)
    except raytok.ModelError:
        return False
    texts = [make_text(rng) for _ in range(40)]
    try:
        got = tokenizer.encode_batch(texts, texts[::-1]).to_arrow().to_pylist()
    except raytok.ModelError:
        assert tokenizer.backend == "tokenizers"
        return False
    try:
        oracle = tokenizers.Tokenizer.from_file(str(path))
        expected = [
            row.ids for row in oracle.encode_batch(list(zip(texts, texts[::-1], strict=True)))
        ]
    except KeyboardInterrupt:
        raise
    except BaseException:  # the oracle is stricter about parts that decide no id, or panics
        return False
    assert got == expected
    return tokenizer.backend == "kernel"


def places(value):
    for key in value if isinstance(value, dict) else range(min(len(value), 4)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def fuzz_json(rng, folder):
    spec = copy.deepcopy(any_tiny_spec(rng))
    spec["post_processor"] = json.loads(source("ms-marco").read_bytes())["post_processor"]
    for _ in range(rng.randint(0, 2)):
        parent, key = rng.choice(list(places(spec)))
        if rng.random() < 0.3:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(rng.choice(JUNK))
    path = write_spec(folder, spec)
    if rng.random() < 0.2:
        path.write_bytes(damage(rng, path.read_bytes()))
    return check_file(rng, path, tiny_text)


def fuzz_charsmap(rng, folder):
    blob = base64.b64decode(precompiled()["precompiled_charsmap"])
    cut = rng.choice([2000, len(blob)])
    blob = damage(rng, blob[:cut]) + blob[cut:]
    spec = json.loads(source("t5").read_bytes())
    spec["model"]["vocab"] = spec["model"]["vocab"][:2000]
    spec["normalizer"]["precompiled_charsmap"] = base64.b64encode(blob).decode()
    return check_file(rng, write_spec(folder, spec | {"added_tokens": []}), awkward_text)


def fuzz_image(rng, folder):
    path = write_spec(folder, any_tiny_spec(rng))
    cache = Path(os.environ["RAYTOK_CACHE"])
    before = set(cache.glob("*.v*"))
    raytok.Tokenizer.from_pretrained(path)
    for image in set(cache.glob("*.v*")) - before:
        image.write_bytes(damage(rng, image.read_bytes()))
    assert mismatches(*load_both(path), [tiny_text(rng) for _ in range(20)]) == []
    return True


def fuzz_pipelines(rng, folder, make_spec=any_tiny_spec):
    """Whole tokenizers with tiny vocabularies, where ties and odd pipelines are common."""
    tokenizer, oracle = load_both(write_spec(folder, make_spec(rng)))
    texts = [tiny_text(rng) for _ in range(150)] + [tiny_text(rng, 400) for _ in range(10)]
    texts += ["a" * 45, tiny_text(rng, 9000)]
    assert mismatches(tokenizer, oracle, texts) == []
    whole = [encoding.ids for encoding in oracle.encode_batch_fast(texts)]
    for limit in (rng.randrange(12), rng.randrange(200)):
        got = tokenizer.encode_batch(texts, max_length=limit).to_arrow().to_pylist()
        assert got == [ids[:limit] for ids in whole]
    return tokenizer.backend == "kernel"


TARGETS = {name[5:]: target for name, target in list(globals().items()) if name.startswith("fuzz_")}
LEAST_COMPARED = 0.2  # of the rounds; a damaged file is often refused, and then proves little


def check_enough_compared(outcomes):
    compared, rounds = sum(outcomes), len(outcomes)
    assert compared > LEAST_COMPARED * rounds, f"only {compared} of {rounds} rounds compared ids"


def main(name, seconds, first_seed=1000):
    deadline, outcomes = time.monotonic() + float(seconds), []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RAYTOK_CACHE"] = folder
        for seed in itertools.count(int(first_seed)):
            try:
                outcomes.append(TARGETS[name](random.Random(seed), Path(folder)))
            except BaseException:
                print(f"{name}: the seed is {seed}")
                raise
            for image in Path(folder).glob("*.v*"):
                image.unlink()
            if time.monotonic() > deadline:
                break
    check_enough_compared(outcomes)
    print(f"{name}: {len(outcomes)} rounds, {sum(outcomes)} compared ids, no fault")


if __name__ == "__main__":
    main(*sys.argv[1:])
