"""An agent's tools: given a name and JSON arguments, act safely in a workspace."""
