import subprocess

import pytest

from streamgpu.transport.ports import reserved_port
from tests.connectors.servers import MediaMtx, Mosquitto, program
from tests.daemon.conftest import daemon  # noqa: F401


@pytest.fixture
def port(keep):
    return lambda: keep(reserved_port())


@pytest.fixture
def mosquitto(port, keep, tmp_path):
    """Starts a broker, with these lines in its config."""
    pytest.importorskip("paho.mqtt")
    return lambda *lines, flags=(): keep(Mosquitto(port(), tmp_path, lines, flags))


@pytest.fixture
def rtsp(port, keep, tmp_path):
    pytest.importorskip("av")
    return keep(MediaMtx(port(), tmp_path))


@pytest.fixture
def certificate(tmp_path):
    """One for 127.0.0.1 that signs itself, and its key."""
    files = tmp_path / "loopback.crt", tmp_path / "loopback.key"
    flags = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=loopback -days 2"
    command = [program("openssl"), "req", *flags.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-out", files[0], "-keyout", files[1]], check=True)
    return files
