"""Add token ids to a Parquet column: tokenize_parquet.py INPUT OUTPUT [COLUMN]."""

import sys

import raytok


def main(source: str, target: str, column: str = "text") -> None:
    raytok.start_ray()
    import ray.data

    texts = ray.data.read_parquet(source)
    raytok.tokenize(texts, text_column=column).write_parquet(target, mode="error")


if __name__ == "__main__":
    main(*sys.argv[1:])
