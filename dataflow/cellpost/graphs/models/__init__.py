"""Each model's part in the shared graph: what it fits once, and what it maps over partitions."""
