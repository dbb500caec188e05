"""Makes certificates for 127.0.0.1 with the openssl command."""

import subprocess
from datetime import datetime, timedelta, timezone

import grpc


class Identity:
    """A certificate and its key. Without an issuer it signs itself."""

    def __init__(self, folder, name, issuer=None, lifetime=timedelta(days=1)):
        self.certificate, self.key = folder / f"{name}.pem", folder / f"{name}.key"
        now = datetime.now(timezone.utc)
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split()  # noqa: SIM905
        command += ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
        command += ["-not_before", f"{now - timedelta(days=9):%Y%m%d%H%M%SZ}"]
        command += ["-not_after", f"{now + lifetime:%Y%m%d%H%M%SZ}"]
        if issuer:
            command += ["-CA", issuer.certificate, "-CAkey", issuer.key]
        command += ["-keyout", self.key, "-out", self.certificate]
        subprocess.run(command, check=True, capture_output=True)

    @property
    def flags(self):
        return ["--tls-cert", self.certificate, "--tls-key", self.key]

    def trusted(self, client=None):
        """The credentials of a client that trusts this."""
        own = [client.key.read_bytes(), client.certificate.read_bytes()] if client else []
        return grpc.ssl_channel_credentials(self.certificate.read_bytes(), *own)
