"""Git objects and the ref swap, the hash-chained log, and what is kept in them."""
