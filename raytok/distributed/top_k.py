"""Each query's best rows, ranked."""

import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raytok.distributed.blocks import read_column, refuse_overwrite

if TYPE_CHECKING:
    from ray.data import Dataset

BUCKET = "_raytok_bucket"
QUERY_ID_COLUMNS = ("query_id", "qid")


@dataclass(frozen=True)
class Ranking:
    """Equal scores rank by the `ties` columns. A row without a score or a query stays, unranked."""

    top_k: int | None
    groups: tuple[str, ...]  # the first of these columns that there is tells queries apart
    ties: tuple[str, ...]  # those of them that there are
    score_column: str = "score"
    rank_column: str = "rank"

    def rank(self, table: pa.Table) -> pa.Table:
        """Rank a table that holds every candidate of its queries."""
        refuse_overwrite(table.column_names, [self.rank_column])
        keys, scores = self._keys(table), table[self.score_column]
        columns = {"group": keys.indices, "score": scores}
        columns |= {
            f"tie {name}": _plain(table[name]) for name in self.ties if name in table.column_names
        }
        directions = [(name, "descending" if name == "score" else "ascending") for name in columns]
        order = pc.sort_indices(pa.table(columns), directions).to_numpy()
        groups = keys.indices.fill_null(len(keys.dictionary)).to_numpy()[order]
        ranks = np.arange(1, len(order) + 1) - np.searchsorted(groups, groups)
        unranked = pc.or_(scores.is_null(), keys.is_null()).to_numpy()[order]
        kept = unranked | (ranks <= (self.top_k or len(order)))
        column = pa.array(ranks[kept], pa.int32(), mask=unranked[kept])
        return table.take(order[kept]).append_column(self.rank_column, column)

    def survivors(self, table: pa.Table) -> pa.Table:
        """Drop the rows that cannot be among the best, whatever other blocks hold."""
        return self.rank(table).drop_columns(self.rank_column)

    def apply(self, scored: "Dataset", buckets: int) -> "Dataset":
        """Shuffle each block's survivors, so that a query's meet in one of `buckets` tables."""

        def spread(table: pa.Table) -> pa.Table:
            table = self.survivors(table)
            keys = self._keys(table)
            hashes = [
                zlib.crc32(str(key).encode()) % buckets for key in keys.dictionary.to_pylist()
            ]
            return table.append_column(
                BUCKET, pa.array(hashes, pa.int32()).take(keys.indices).fill_null(0)
            )

        def rank(table: pa.Table) -> pa.Table:
            return self.rank(table.drop_columns(BUCKET))

        spread_out = scored.map_batches(spread, batch_format="pyarrow")
        return spread_out.groupby(BUCKET, buckets).map_groups(rank, batch_format="pyarrow")

    def _keys(self, table: pa.Table) -> pa.DictionaryArray:
        name = next((name for name in self.groups if name in table.column_names), self.groups[-1])
        return _plain(read_column(table, name)).combine_chunks().dictionary_encode()


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """In a type that Arrow can sort, and join into one array."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    wide = column.type in (pa.string(), pa.string_view(), pa.null())
    return column.cast(pa.large_string()) if wide else column
