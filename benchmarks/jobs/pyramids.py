"""A pyramid, for a library that makes one level at a time."""


def repeated(halved, levels):
    def pyramid(x):
        return [x := halved(x) for _ in range(levels)]

    return pyramid
