"""Plain HTTP calls, and the pictures that they carry."""

import http.client
import io
import json
import uuid
from dataclasses import dataclass

from harness import PATIENCE_SECONDS
from PIL import Image


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    def says(self, status, words):
        return self.status == status and words in self.json["error"]


def fetch(server, path, body=None, headers=None, method=None, tls=None):
    """A POST if there is a body. A dict is sent as JSON."""
    options = {"timeout": PATIENCE_SECONDS}
    connection = (
        http.client.HTTPSConnection(server.http_address, context=tls, **options)
        if tls
        else http.client.HTTPConnection(server.http_address, **options)
    )
    try:
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read())
    finally:
        connection.close()


def post_form(server, path, headers=None, **fields):
    boundary = uuid.uuid4().hex
    body = b""
    for name, value in fields.items():
        body += f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode()
        body += (value if isinstance(value, bytes) else str(value).encode()) + b"\r\n"
    kind = {"Content-Type": f"multipart/form-data; boundary={boundary}"}
    return fetch(server, path, body + f"--{boundary}--\r\n".encode(), kind | (headers or {}))


def picture(colour=(230, 0, 150), size=(64, 64), kind="PNG"):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, kind)
    return file.getvalue()
