"""Read and write the tables that people hand us. Columns keep their types; only text is parsed.

Errors name lines and columns, never cells or IDs, because a party's errors reach the server.

`Table.read` asks `files`, `frames` or `database` for a source's `Contents`, and `ColumnReader`
says what a column's cells mean.
"""
