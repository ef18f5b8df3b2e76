"""Eager torch."""

import torch
import torch.nn.functional as F

from benchmarks.streams.peers.base import Peer


class OnTensors(Peer):
    constant = staticmethod(torch.tensor)
    view = staticmethod(torch.from_numpy)


class Torch(OnTensors):
    def embed(self, table):
        return lambda ids: table.index_select(0, ids)

    def ragged_bags(self, table):
        return lambda ids, offsets: F.embedding_bag(ids, table, offsets, mode="sum")

    def sentence_vectors(self):
        return lambda tokens, mask: F.normalize(mask[:, None].bmm(tokens)[:, 0] / mask.sum(1, keepdim=True))

    def quantize_tokens(self):
        def serve(x):
            scale = x.abs().amax(1) / 127
            return (x / scale[:, None]).round_().to(torch.int8), scale

        return serve

    def halve_image(self):
        # avg_pool2d refuses uint8. At exactly half the size, bilinear resizing is the same mean.
        def serve(image):
            height, width = image.shape[0] // 2, image.shape[1] // 2
            even = image[None, : 2 * height, : 2 * width].contiguous().permute(0, 3, 1, 2)
            return F.interpolate(even, (height, width), mode="bilinear")[0].permute(1, 2, 0)

        return serve


class Compiled(Torch):
    """Its graphs for all sizes, a batch of one included, are compiled before the stream begins."""

    @staticmethod
    def _for_any_size(serve, request):
        compiled = torch.compile(serve, fullgraph=True)
        for batch, length in [(5, 100), (16, 130), (1, 120)]:
            compiled(*request(batch, length))
        return compiled

    def sentence_vectors(self):
        return self._for_any_size(
            lambda tokens, mask: F.normalize((tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)),
            lambda batch, length: (torch.ones(batch, length, 384), torch.ones(batch, length)),
        )

    def quantize_tokens(self):
        return self._for_any_size(super().quantize_tokens(), lambda batch, _: (torch.ones(batch**2, 768),))
