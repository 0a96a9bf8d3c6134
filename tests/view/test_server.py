"""Who may reach the viewer."""

import http.client
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest

from nabu_rings import BackendError, OptionError, view

SINOGRAM = np.random.default_rng(0).normal(1, 0.1, (20, 30))


def get(url, path):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request("GET", path)
    answer = connection.getresponse()
    return answer.status, answer.getheader("Location"), answer.read()


def test_only_the_token_opens_it_and_only_on_the_loopback(viewing):
    viewer = viewing(SINOGRAM, "munch", data_kind="attenuation")
    token = viewer.url.partition("token=")[2]
    status, place, _ = get(viewer.url, f"/?token={token}")
    assert (status, get(viewer.url, place)[0]) == (302, 200)
    script = "/static/js/bokeh.min.js"
    assert get(viewer.url, f"/{token}{script}")[0] == 200
    for path in ["/", "/ws", script, "/?token=", "/?token=%C3%A9", f"/?token={token[:-1]}"]:
        assert get(viewer.url, path)[0] == 403
    assert get(viewer.url, f"/{token}0/ws")[0] == 403
    listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
    assert [ip for ip, port in listening if port == viewer.port] == ["127.0.0.1"]

    assert f'<iframe src="{viewer.url}"' in viewer._repr_html_()
    with pytest.raises(OptionError, match=f"port {viewer.port} cannot be used"):
        viewing(SINOGRAM, "munch", data_kind="attenuation", port=viewer.port)
    viewer.close()
    assert viewer.port not in [
        c.laddr.port for c in psutil.Process().net_connections() if c.status == "LISTEN"
    ]


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_the_command_prints_its_address_and_stops_at_ctrl_c(scan_file):
    process = subprocess.Popen(
        [sys.executable, "-m", "nabu_rings", "view", scan_file, "--no-browser"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        assert get(process.stdout.readline().strip(), "/")[0] == 403
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=120)[1]
    finally:
        process.kill()
    assert process.returncode == 130


def test_bad_requests_are_refused_before_it_starts(cli, scan_file, monkeypatch):
    assert "no option 'sigma'" in cli("view", scan_file, "--option", "sigma=1", status=2)
    assert "is for scans" in cli("view", scan_file, "--slices", "--angles", "0:180", status=2)
    monkeypatch.setattr("nabu_rings.viewer.find_spec", lambda name: None)
    with pytest.raises(BackendError, match=r"nabu_rings\[view\]"):
        view(scan_file)
