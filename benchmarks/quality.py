"""nDCG@10 of a BEIR folder's run, reranked by CrossEncoder and by raytok in each precision."""

import argparse
import gzip
from pathlib import Path
from typing import Any

import ir_measures
import numpy as np
from sentence_transformers import CrossEncoder

import raytok
from benchmarks.common import print_table, read_candidates


def score(model: str, scorer: str, pairs: list[tuple[str, str]]) -> Any:
    if scorer == "CrossEncoder":
        return CrossEncoder(model).predict(pairs, batch_size=2)
    return raytok.Reranker(model, dtype=scorer).predict(pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("candidates", type=Path, help="with qrels/test.tsv.gz")
    parser.add_argument("--model", default=raytok.DEFAULT_MODEL)
    parser.add_argument("--pairs", type=int, default=4000)
    parser.add_argument(
        "--scorers", nargs="+", default=["CrossEncoder", "auto"], help="CrossEncoder, or a dtype"
    )
    arguments = parser.parse_args()
    columns = read_candidates(arguments.candidates, arguments.pairs)
    pairs = list(zip(columns["query"], columns["document"], strict=True))
    with gzip.open(arguments.candidates / "qrels" / "test.tsv.gz", "rt") as lines:
        rows, asked = [line.split() for line in lines][1:], set(columns["query_id"])
    qrels = [
        ir_measures.Qrel(query, doc, int(grade)) for query, doc, grade in rows if query in asked
    ]
    header = ["scorer", "queries", "nDCG@10", "mean difference from the first", "largest"]
    scores: list[Any] = []

    def measure(scorer: str) -> list[Any]:
        scores.append(score(arguments.model, scorer, pairs))
        run = map(
            ir_measures.ScoredDoc, columns["query_id"], columns["doc_id"], scores[-1].tolist()
        )
        value = (ir_measures.nDCG @ 10).calc_aggregate(qrels, list(run))
        gaps = np.abs(scores[-1] - scores[0])
        return [scorer, len(asked), f"{value:.5f}", float(gaps.mean()), float(gaps.max())]

    print_table(header, map(measure, arguments.scorers))


if __name__ == "__main__":
    main()
