"""OpenCV, for images."""

import cv2

from benchmarks.streams.peers.base import Peer


class OpenCV(Peer):
    def halve_image(self):
        def serve(image):
            height, width = image.shape[0] // 2, image.shape[1] // 2
            return cv2.resize(image[: 2 * height, : 2 * width], (width, height), interpolation=cv2.INTER_AREA)

        return serve
