"""Instructions and heap allocations for each English text, counted by valgrind.

Each count is the difference between two runs, of which one encodes the texts once more. The
texts are new to the word cache. valgrind has no AVX-512, so raytok runs its AVX2 build.
"""

import argparse
import json
import os
import re
import subprocess
from pathlib import Path

from benchmarks.common import print_table, read_corpus, utf8_size, worker_command
from benchmarks.engines import PEER_NAMES, load_engine, model_paths

TOOLS = {
    "--tool=cachegrind --cache-sim=no --cachegrind-out-file=/dev/null": r"I\s+refs:\s+([\d,]+)",
    "--tool=massif --massif-out-file=/dev/null --stats=yes --depth=1": r": heap \w*allocs: +(\d+)",
}


def encode(name: str, path: str, warm: list[str], counted: list[str], again: bool) -> None:
    engine = load_engine(name, path)
    batches = engine.prepare(warm), engine.prepare(counted)
    for batch in batches[: 1 + again]:
        engine.many(batch)


def count(tool: str, name: str, *arguments: object) -> int:
    command = ["valgrind", *tool.split(), *worker_command(encode, name in PEER_NAMES)]
    env = os.environ | {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        command,
        input=json.dumps([name, *arguments]),
        env=env,
        capture_output=True,
        text=True,
        check=True,
    )
    return sum(int(found.replace(",", "")) for found in re.findall(TOOLS[tool], done.stderr))


def main() -> None:
    import raytok

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="with an en.jsonl.gz")
    parser.add_argument("engines", nargs="*", default=["raytok", "sentencepiece", "tokie"])
    parser.add_argument("--model", default=raytok.DEFAULT_MODEL)
    arguments = parser.parse_args()
    paths, texts = model_paths(arguments.model), read_corpus(arguments.corpus)["en"]
    warm, counted = texts[:3000], texts[-1000:]
    tokens = len(raytok.Tokenizer.from_pretrained(paths["raytok"]).encode_batch(counted).ids)
    rows = []
    for name in arguments.engines:
        runs = [
            [count(tool, name, paths[name], warm, counted, again) for again in (False, True)]
            for tool in TOOLS
        ]
        instructions, allocations = (more - fewer for fewer, more in runs)
        rows.append([name, instructions / len(counted), instructions / tokens * 514, allocations])
    print(f"{len(counted)} texts, {utf8_size(counted)} bytes, {tokens} tokens")
    print_table(
        ["engine", "instructions a text", "for 514 tokens", "allocations in the call"], rows
    )


if __name__ == "__main__":
    main()
