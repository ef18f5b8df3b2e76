"""``python -m tests.cuda.emit_ptx DIRECTORY CAPABILITY`` writes the PTX of every family, and runs none.

LLVM ends the process on what it cannot compile, so the tests run this in one of its own.
"""

import sys
from pathlib import Path

import xops
from tests.cuda import simulator
from tests.cuda.families import FAMILIES, forget_plans
from tests.cuda.stand_in import LibCuda
from xops_backends.cuda.driver import Driver
from xops_backends.cuda.kernel import ptx


class Recorder(Driver):
    def kernel(self, variant):
        self.images.append(ptx(variant.source(), variant.machine).encode())
        return 1

    def launch(self, *args):
        pass


def main(directory, capability):
    libcuda = LibCuda(divmod(int(capability), 10))
    recorder = Recorder(libcuda)
    with simulator.installed(recorder), xops.route("kernel"):
        for name, family in FAMILIES.items():
            recorder.images = []
            forget_plans()
            family.function(*map(simulator.upload, family.arrays))
            for number, image in enumerate(recorder.images):
                Path(directory, f"{name}.{number}.ptx").write_bytes(image)


if __name__ == "__main__":
    main(*sys.argv[1:])
