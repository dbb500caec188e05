"""Client for the convlane server. docs/clients.md has examples."""

from ._client import AsyncClient, Client, Tls
from ._operations import conv, filter, focus, max_pool, min_pool, upsample
from ._results import (
    Class,
    Classes,
    ClassMap,
    DenseMap,
    Detection,
    Detections,
    Embedding,
    Error,
    Model,
    Picture,
    Pose,
    StreamReply,
    Text,
)
from ._watch import VideoReply

__all__ = [
    "AsyncClient",
    "Class",
    "ClassMap",
    "Classes",
    "Client",
    "DenseMap",
    "Detection",
    "Detections",
    "Embedding",
    "Error",
    "Model",
    "Picture",
    "Pose",
    "StreamReply",
    "Text",
    "Tls",
    "VideoReply",
    "conv",
    "filter",
    "focus",
    "max_pool",
    "min_pool",
    "upsample",
]
