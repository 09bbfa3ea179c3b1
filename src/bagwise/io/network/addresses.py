"""AE titles, addresses and TLS certificates, as a user gives them."""

import ipaddress
import re
import socket
import ssl
from dataclasses import dataclass
from typing import NamedTuple, Self

from bagwise.errors import BagwiseError
from bagwise.utils.files import PathLike

_TITLE = re.compile(r"[ -\[\]-~]{1,16}")
_PEER = re.compile(r"(?P<title>.+)@(?:\[(?P<ipv6>.+)\]|(?P<host>[\w.-]+)):(?P<port>[0-9]{1,5})")


def ae_title(text: str) -> str:
    """The title without its padding, or a `BagwiseError` if DICOM does not allow it."""
    if not _TITLE.fullmatch(title := text.strip(" ")):
        raise BagwiseError(
            f"{text!r} is no AE title. A title has 1 to 16 ASCII characters, and no backslash."
        )
    return title


def is_loopback(host: str) -> bool:
    """Whether only this machine can reach the address. An empty one stands for all addresses."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Peer(NamedTuple):
    """A DICOM application on the network."""

    title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = _PEER.fullmatch(text.strip())
        if not parts or not 0 < int(parts["port"]) < 2**16:
            raise BagwiseError(
                f"{text!r} is no DICOM address. Write AET@HOST:PORT, as in ORTHANC@127.0.0.1:4242."
            )
        return cls(ae_title(parts["title"]), parts["ipv6"] or parts["host"], int(parts["port"]))

    def __str__(self) -> str:
        return f"{self.title}@{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


@dataclass(frozen=True, kw_only=True)
class Tls:
    """PEM files for TLS 1.2 or later, in both directions.

    Attributes:
        certificate, key: Our own. The key may be in the certificate's file.
        authority: The certificates that peers' own must be signed by. Without it, senders need
            none, and a destination's must be one that the system trusts.
    """

    certificate: PathLike
    key: PathLike | None = None
    authority: PathLike | None = None

    def context(self, *, server: bool) -> ssl.SSLContext:
        purpose = ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH
        try:
            context = ssl.create_default_context(purpose, cafile=self.authority)
            # Without a password, OpenSSL would ask for one at a terminal that a service lacks.
            context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise BagwiseError(
                f"Cannot use the TLS files: {error.strerror}. They must be PEM files, and the key "
                "must belong to the certificate and have no password."
            ) from error
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        if self.authority:
            context.verify_mode = ssl.CERT_REQUIRED
        return context


def prepare_socket(connection: socket.socket, seconds: float) -> None:
    """pynetdicom leaves its sockets without a timeout, and lets TCP hold short messages back."""
    connection.settimeout(seconds)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
