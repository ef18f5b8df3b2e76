"""An adapter for each array library. `xops._runtime.adapters` loads one when it first meets its arrays."""
