"""Client for the convlane server. docs/clients.md has examples."""

from ._client import AsyncClient, Client, Tls
from ._operations import conv, filter, focus, max_pool, min_pool, upsample
from ._results import Classes, ClassMap, Detection, Detections, Error, Model, Picture, StreamReply
from ._watch import VideoReply

__all__ = [
    "AsyncClient",
    "ClassMap",
    "Classes",
    "Client",
    "Detection",
    "Detections",
    "Error",
    "Model",
    "Picture",
    "StreamReply",
    "Tls",
    "VideoReply",
    "conv",
    "filter",
    "focus",
    "max_pool",
    "min_pool",
    "upsample",
]
