"""The controller's side of the page: projections to show, and decisions under the same rules as the commands."""
