"""How xops runs: array libraries, code generation, and the schedules of each device. Not a public API."""

import xops  # noqa: F401  # the two packages import each other, which works only from this side
