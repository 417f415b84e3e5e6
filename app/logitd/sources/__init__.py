"""Opens an upload or a `source` as partitions: in memory, streamed from disk, or on a Dask cluster."""
