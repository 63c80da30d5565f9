"""The steps between a file and a log: opening, choosing columns, ordering and merging."""
