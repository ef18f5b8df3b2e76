"""A thin layer over LLVM IR that every device shares: vectors, loops, memory, and lowered programs."""
