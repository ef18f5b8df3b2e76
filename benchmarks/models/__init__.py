"""The fused functions of a transformer, forwards and with their backward passes."""
