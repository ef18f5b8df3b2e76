"""How a call runs: dispatch, plans, routes, caches and threads, and what libraries and devices offer."""
