import os
import re
import ssl

import httpx
import psutil
import pytest
from cryptography import x509

from antiphon.server.local_certificate import local_certificate
from tests import support


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


def test_one_flag_serves_tls_to_a_client_that_trusts_the_named_file():
    with support.serve(*support.NO_MODELS, "--tls") as server:
        trust = ssl.create_default_context(cafile=re.search(r"authority in (\S+)", server.log)[1])
        trust.verify_flags |= ssl.VERIFY_X509_STRICT
        for url in (server.url, server.url.replace("127.0.0.1", "localhost")):
            assert httpx.get(f"{url}/health", verify=trust).status_code == 200
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            httpx.get(server.url)


def test_it_is_kept_until_it_is_old_and_only_its_own_key_is_written_down(tmp_path):
    files = local_certificate("127.0.0.1")
    first = files.authority.read_bytes()
    assert local_certificate("127.0.0.1").authority.read_bytes() == first
    keys = [file for file in tmp_path.rglob("*.*") if b"PRIVATE KEY" in file.read_bytes()]
    assert keys == [files.certfile] and files.certfile.stat().st_mode & 0o077 == 0
    assert files.certfile.read_text().count("BEGIN CERTIFICATE") == 1
    os.utime(files.certfile, (0, 0))
    assert local_certificate("127.0.0.1").authority.read_bytes() != first


def test_on_every_address_it_names_those_by_which_a_phone_would_call():
    [issued] = x509.load_pem_x509_certificates(local_certificate("0.0.0.0").certfile.read_bytes())
    names = issued.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    own = {a.address for each in psutil.net_if_addrs().values() for a in each if a.family == 2}
    assert own <= {str(name.value) for name in names}
