"""How xops runs: array libraries, code generation, and the schedules of each device. Not a public API."""
