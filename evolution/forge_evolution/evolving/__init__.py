"""`forge evolve`: search on the train cases, then prove on the gate cases. docs/decisions/evolve.md has the design."""
