"""`forge serve`: the HTTP API and the page. It holds no state, and only passes on commands and projections."""
