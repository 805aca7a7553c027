"""Tasks of many trials: planning a sweep, choosing a search's next trial, and comparing them."""
