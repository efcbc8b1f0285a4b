"""nDCG@10 of a BEIR folder's run, reranked by raytok and by CrossEncoder."""

import argparse
import gzip
from pathlib import Path

import ir_measures
import numpy as np
from sentence_transformers import CrossEncoder

import raytok
from benchmarks.common import print_table, read_candidates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("candidates", type=Path, help="with qrels/test.tsv.gz")
    parser.add_argument("--model", default=raytok.DEFAULT_MODEL)
    parser.add_argument("--pairs", type=int, default=4000)
    arguments = parser.parse_args()
    columns = read_candidates(arguments.candidates, arguments.pairs)
    pairs = list(zip(columns["query"], columns["document"], strict=True))
    with gzip.open(arguments.candidates / "qrels" / "test.tsv.gz", "rt") as lines:
        rows, asked = [line.split() for line in lines][1:], set(columns["query_id"])
    qrels = [
        ir_measures.Qrel(query, doc, int(grade)) for query, doc, grade in rows if query in asked
    ]
    ours = raytok.Reranker(arguments.model).predict(pairs)
    theirs = CrossEncoder(arguments.model).predict(pairs, batch_size=2)
    runs = (
        map(ir_measures.ScoredDoc, columns["query_id"], columns["doc_id"], s.tolist())
        for s in (ours, theirs)
    )
    values = [f"{(ir_measures.nDCG @ 10).calc_aggregate(qrels, list(run)):.5f}" for run in runs]
    gap = float(np.abs(ours - theirs).max())
    print_table(
        ["queries", "raytok", "CrossEncoder", "largest difference"], [[len(asked), *values, gap]]
    )


if __name__ == "__main__":
    main()
