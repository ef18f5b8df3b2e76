"""xops, through its public calls and default settings."""

import xops
from benchmarks.streams.peers.base import Peer


class Xops(Peer):
    def embed(self, table):
        return lambda ids: xops.gather(table, ids)

    def ragged_bags(self, table):
        return lambda ids, offsets: xops.gather_reduce(table, ids, "sum", offsets=offsets)

    def sentence_vectors(self):
        @xops.fuse
        def serve(tokens, mask):
            mean = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdims=True)
            return mean / (mean * mean).sum(1, keepdims=True) ** 0.5

        return serve

    def quantize_tokens(self):
        @xops.fuse
        def serve(x):
            q = xops.cast(x, xops.calibrate(x, "int8", symmetric=True, axis=0))
            return q.data, q.qtype.scale

        return serve

    def halve_image(self):
        return lambda image: xops.pool(image, "mean", 2, axes=(0, 1), dtype="uint8")

    def peek(self, labels, values):
        tensor = xops.Tensor.from_blocks("tensor<float>(id{},x[8])", {"id": labels}, values)
        return lambda queries: xops.peek(tensor, {"id": queries})
