"""The tables of the files that runs attach."""

import sqlalchemy as sa

from jobyard.store.schema.core_tables import key, metadata, needed, optional, partial_index

NOT_WHOLE = sa.text("size IS NULL")

run_files = sa.Table(
    "run_files",
    metadata,
    key("run", sa.BigInteger),
    key("number", sa.BigInteger),
    needed("name"),
    optional("size", sa.BigInteger),  # NULL hides it: until it is whole, and once its run is deleted
    partial_index("run_files_not_whole", "run", where=NOT_WHOLE),
)

file_chunks = sa.Table(
    "file_chunks",
    metadata,
    key("run", sa.BigInteger),
    key("number", sa.BigInteger),
    key("position", sa.BigInteger),
    needed("data", sa.LargeBinary),
)
