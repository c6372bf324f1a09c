import shutil
import ssl
import subprocess

from tests import support


def self_signed(folder, name):
    """The files of a certificate for 127.0.0.1 and of its key, and a client that trusts only it."""
    if not shutil.which("openssl"):
        support.unavailable("needs the openssl program")
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = "openssl req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    return certificate, key, ssl.create_default_context(cafile=certificate)
