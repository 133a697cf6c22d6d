"""Read and write the tables that people hand us. Every cell is text until a reader decides.

Errors name lines and columns, never cells or IDs, because a party's errors reach the
server. Nothing is imported here, so that a step which needs only `cells` is spared pandas.

`Table.read` asks `files`, `frames` or `database` for a source's `Contents`, and `ColumnReader`
says what a column's cells mean.
"""
