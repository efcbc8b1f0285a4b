"""Cut the texts of Parquet files into chunks, and embed those: embed_chunks.py IN OUT [MODEL]."""

import sys

import raytok


def main(source: str, target: str, model: str = raytok.DEFAULT_EMBEDDER) -> None:
    raytok.start_ray()
    import ray.data

    chunks = raytok.chunk(ray.data.read_parquet(source), model, overlap=16)
    raytok.embed(chunks, model, drop_columns=("input_ids",)).write_parquet(target, mode="error")


if __name__ == "__main__":
    main(*sys.argv[1:])
