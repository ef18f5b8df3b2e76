"""What all five ops share: the graph that defines a call, and the two routes that run it."""
