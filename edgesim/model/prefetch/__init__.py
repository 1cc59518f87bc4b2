"""The per-period loop of prediction, placement and prefetching."""
