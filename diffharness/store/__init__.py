"""The files that people and runs write. Any of them may be damaged, and none is ever run.

- `documents` reads a file within the limits, and `spelling` takes names as people write them.
- `case_table` is the one form of a case, with its arrays as `written` reads them. It stands in
  `vectors`, in a `dump`, and in a `known_file`, which has a `known_schema` and to which
  `known_draft` adds.
- A dump also has its `dump_text` and `npz` files, and a mark of its `authorship`. It goes into the
  output folder, `outdir`, or waits for that in a `memory_store`.
"""
