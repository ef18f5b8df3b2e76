"""Makes a CUDA kernel's own LLVM IR run on this processor, one thread after another.

Every access to global memory is checked first, for the alignment that it claims and for lying
within an array that the launch was given. One that fails is counted and sent to spare memory.
"""

import ctypes
import re

import numpy as np

from xops_backends.cpu import jit

# The words of a launch's state. The arrays' ranges follow, each a start and an end, and then a 0.
MISALIGNED, OUTSIDE, WIDE_LOADS, WIDE_STORES, RANGES = range(5)
_SPARE = np.zeros(64, "uint8")

_ACCESS = re.compile(
    r"^(?P<before>(?:%\w+ = )?(?P<kind>load|store) (?P<type><[^>]+>|\w+)[^,]*, |%\w+ = atomicrmw \w+ )"
    r"ptr addrspace\(1\) (?P<address>%\w+)(?P<after>.*align (?P<alignment>\d+))$",
    re.MULTILINE,
)

_RUNTIME = f"""
define internal ptr @checked(ptr %state, ptr %address, i64 %size, i64 %alignment, i64 %wide) noinline {{
entry:
  %at = ptrtoint ptr %address to i64
  %end = add i64 %at, %size
  %mask = sub i64 %alignment, 1
  %low = and i64 %at, %mask
  %aligned = icmp eq i64 %low, 0
  br i1 %aligned, label %next, label %fault
next:
  %i = phi i64 [{RANGES}, %entry], [%j, %compare]
  %j = add i64 %i, 2
  %first.p = getelementptr i64, ptr %state, i64 %i
  %first = load i64, ptr %first.p
  %none = icmp eq i64 %first, 0
  br i1 %none, label %fault, label %compare
compare:
  %stop.p = getelementptr i64, ptr %first.p, i64 1
  %stop = load i64, ptr %stop.p
  %above = icmp uge i64 %at, %first
  %below = icmp ule i64 %end, %stop
  %inside = and i1 %above, %below
  br i1 %inside, label %passed, label %next
passed:
  %counts = icmp ne i64 %wide, 0
  br i1 %counts, label %count, label %plain
plain:
  ret ptr %address
fault:
  %why = phi i64 [{MISALIGNED}, %entry], [{OUTSIDE}, %next]
  br label %count
count:
  %word = phi i64 [%wide, %passed], [%why, %fault]
  %result = phi ptr [%address, %passed], [inttoptr (i64 {-(-_SPARE.ctypes.data // 16) * 16} to ptr), %fault]
  %count.p = getelementptr i64, ptr %state, i64 %word
  %old = load i64, ptr %count.p
  %new = add i64 %old, 1
  store i64 %new, ptr %count.p
  ret ptr %result
}}

define void @launch(ptr %arguments, ptr %state, i64 %blocks, i64 %size) {{
entry:
  %threads = mul i64 %blocks, %size
  br label %each
each:
  %i = phi i64 [0, %entry], [%j, %each]
  %j = add i64 %i, 1
  ; A large prime scrambles the order, so that no result can lean on it.
  %spread = mul i64 %j, 2147483659
  %n = urem i64 %spread, %threads
  %block = udiv i64 %n, %size
  %thread = urem i64 %n, %size
  %ctaid = trunc i64 %block to i32
  %tid = trunc i64 %thread to i32
  call void @kernel(ptr %arguments, ptr %state, i32 %tid, i32 %ctaid)
  %more = icmp ult i64 %j, %threads
  br i1 %more, label %each, label %done
done:
  ret void
}}
"""
_LAUNCH = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def _size_of(kind):
    lanes, element = re.fullmatch(r"(?:<(\d+) x )?(\w+)>?", kind).groups()
    return int(lanes or 1) * ({"float": 32, "double": 64}.get(element) or int(element[1:])) // 8


def _checked(access):
    alignment, name = int(access["alignment"]), f"%checked{access.start()}"
    size = _size_of(access["type"]) if access["type"] else alignment
    wide = 0 if alignment < 16 else WIDE_LOADS if access["kind"] == "load" else WIDE_STORES
    return (
        f"{name} = call ptr @checked(ptr %state, ptr {access['address']}, "
        f"i64 {size}, i64 {alignment}, i64 {wide})\n"
        f"{access['before']}ptr {name}{access['after']}"
    )


class HostKernel:
    def __init__(self, source):
        header = re.search(
            r"ptx_kernel void @kernel\(ptr byval\(\[(\d+) x i64\]\) align 8 %arguments\)", source
        )
        self.argument_bytes = 8 * int(header[1])
        text = source.replace(
            header[0], "internal void @kernel(ptr %arguments, ptr %state, i32 %tid, i32 %ctaid) noinline"
        )
        text = re.sub(r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)", r"add i32 %\1, 0", text)
        text = _ACCESS.sub(_checked, re.sub(r"declare i32 @llvm\.nvvm.*", "", text))
        assert not re.search(r"(, |rmw \w+ )ptr addrspace\(1\) %\w+,.*align", text), "an access is unchecked"
        self._code = jit.load(text.replace(" addrspace(1)", "") + _RUNTIME, ["launch"], is_kernel=False)

    def run(self, arguments, blocks, threads, ranges):
        """The counts at the start of the launch's state."""
        state = np.array([*[0] * RANGES, *(end for span in ranges for end in span), 0], "uint64")
        _LAUNCH(self._code["launch"])(arguments, state.ctypes.data, blocks, threads)
        return state[:RANGES].tolist()
