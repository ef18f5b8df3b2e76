"""The CPU: each task's schedule, the compiler, and the threads."""
