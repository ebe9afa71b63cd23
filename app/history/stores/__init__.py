"""The places where batches are kept. A store only lists, reads, writes and deletes them."""
