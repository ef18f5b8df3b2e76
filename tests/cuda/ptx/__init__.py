"""Runs PTX on this processor, as the PTX ISA defines it.

    parser.py        PTX text to functions and statements
    opcodes.py       an opcode to the fields of an instruction
    assembler.py     a kernel to the instructions of format.h
    arithmetic.h     what an instruction computes
    memory.h         where an address leads, and whether a thread may go there
    threads.c        the interpreter, and the order of the threads
    runner.py        compiles the C once, and launches kernels

It interprets, since the tests run thousands of kernels on a few elements each.
"""
