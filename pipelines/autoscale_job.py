"""A resumable job for `ray job submit`: the cluster adds GPU nodes, and drops them after."""

import argparse
import json

import raytok


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", help="pairs, on storage that every node sees")
    parser.add_argument("output", help="a folder on such storage")
    parser.add_argument("--model", default=raytok.DEFAULT_MODEL)
    parser.add_argument("--top-k", type=int)
    parser.add_argument("--block-rows", type=int)
    report = raytok.run_job("rerank", address="auto", **vars(parser.parse_args()))
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
