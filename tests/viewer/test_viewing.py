"""The command: its address, its errors, training, and Ctrl-C."""

import inspect
import runpy
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from unittest.mock import patch

import pytest
import torch

import ngp
from ngp.cli import main
from ngp.cli.commands import COMMANDS


@pytest.fixture
def visit(monkeypatch):
    """Runs `ngp view` with arguments while `visitor(tab)` runs, and then presses Ctrl-C."""
    from ngp.viewer.session import Session
    from scripts.viewer_clients.tab import Tab

    servers, initialize = SimpleQueue(), Session.__init__

    def note(session, server, source):
        initialize(session, server, source)
        servers.put(server)

    def run(visitor, *arguments):
        def attend():
            url = servers.get(timeout=30).url
            try:
                with closing(Tab(url, (64, 48))) as tab:
                    tab.look((0, -3, 0))
                    visitor(tab)
            finally:
                signal.raise_signal(signal.SIGINT)

        with ThreadPoolExecutor(1) as pool:
            visited = pool.submit(attend)
            signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job has none.
            try:
                code = main(["view", *map(str, arguments), "--port", "0"])
            finally:
                signal.signal(signal.SIGINT, lambda *_: None)  # After a failure, pytest goes on.
            visited.result()
        return code

    monkeypatch.setattr(Session, "__init__", note)
    former = signal.getsignal(signal.SIGINT)
    yield run
    signal.signal(signal.SIGINT, former)


def test_a_run_is_shown_on_loopback_until_ctrl_c_frees_the_port(visit, sphere_run, capsys):
    assert visit(lambda tab: tab.wait(lambda: tab.pictures), sphere_run) == 0
    out, err = capsys.readouterr()
    assert out.startswith("Viewing at http://127.0.0.1:") and out.count("\n") == 1 and not err
    socket.create_server(("127.0.0.1", int(out.split()[2].rpartition(":")[2]))).close()


def test_a_watched_run_is_saved_on_ctrl_c_and_resumes(visit, sphere_dataset, tmp_path, capsys):
    def watch_it_change(tab):
        tab.wait(lambda: len({jpeg for _, jpeg in tab.pictures}) > 2 and "Training" in tab.text)

    assert visit(watch_it_change, sphere_dataset, "--out", tmp_path, "--steps", 1500) == 130
    step = ngp.load(tmp_path).step
    assert f"Saved step {step}" in capsys.readouterr().err

    def watch_it_end(tab):
        tab.wait(lambda: f"Trained {step + 3} steps" in tab.text and tab.pictures)

    flags = "--out", tmp_path, "--steps", step + 3, "--resume"
    assert visit(watch_it_end, sphere_dataset, *flags) == 0
    assert ngp.load(tmp_path).step == step + 3

    step += 3  # The run's folder alone stands for its dataset too.
    assert visit(watch_it_end, tmp_path, "--steps", step + 3, "--resume") == 0
    assert ngp.load(tmp_path).step == step + 3


def test_watching_through_a_crop_box_changes_no_weight(sphere_dataset):
    from ngp.viewer.painter import Painter

    def watch(trainer):
        painter = Painter(trainer.scene)
        painter.crop = ngp.Box([0, 0, 0], [0.5, 0.5, 0.5])
        painter.paint(trainer.scene.cameras[0], preview=True)

    watched, alone = (
        ngp.train(sphere_dataset, steps=3, progress=False, on_step=on_step).field.weights()
        for on_step in (watch, None)
    )
    assert all(map(torch.equal, watched, alone))


def test_a_busy_port_is_an_error_if_it_was_asked_for(sphere_run, capsys, monkeypatch):
    from ngp.viewer import server

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["view", str(sphere_run), "--port", str(port)]) == 2
        assert f"Port {port} is in use" in capsys.readouterr().err
        monkeypatch.setattr(server, "_USUAL_PORTS", [port, 0])
        with server.serving("127.0.0.1", None) as running:
            assert running.get_port() != port


def test_bad_arguments_are_named(sphere_run, tmp_path, capsys, monkeypatch):
    def error_of(*arguments):
        assert main(["view", *map(str, arguments)]) == 2
        return capsys.readouterr().err

    assert "missing does not exist" in error_of(tmp_path / "missing")
    assert str(tmp_path) in error_of(tmp_path, "--port", 0)
    assert "takes no seconds, seed" in error_of(sphere_run, "--seconds", 5, "--seed", 0)
    assert "takes no tensorboard" in error_of(sphere_run, "--tensorboard")
    assert "Training curves go into" in error_of(tmp_path, "--tensorboard", "--port", 0)
    assert "port must be" in error_of(sphere_run, "--port", 70000)

    def unknown(*_, **__):
        raise socket.gaierror("no such name")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert "Cannot listen on 'typo'" in error_of(sphere_run, "--host", "typo")
    monkeypatch.setitem(sys.modules, "viser", None)
    assert "[viewer]" in error_of(sphere_run)


def test_view_has_every_flag_of_train():
    view, train = (inspect.signature(COMMANDS[name]).parameters for name in ("view", "train"))
    assert train.keys() - view.keys() == {"scene"}


def test_a_page_cannot_ask_for_a_public_link(start_viewer, monkeypatch):
    tunnels = []
    monkeypatch.setattr("viser._viser.ViserTunnel", lambda *where: tunnels.append(where))
    viewer = start_viewer()
    assert viewer.server.request_share_url() is None and not tunnels


def test_the_package_imports_without_viser(monkeypatch):
    monkeypatch.setattr(ngp, "viewer", ngp.viewer)
    with patch.dict(sys.modules, viser=None):
        for name in [name for name in sys.modules if name.startswith("ngp.viewer")]:
            del sys.modules[name]
        assert import_module("ngp.viewer").__all__ == ["view"]


def test_the_benchmark_orbits_and_waits_for_the_sharp_picture(viewer, monkeypatch):
    pytest.importorskip("selenium", reason="the benchmark imports selenium")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    script = runpy.run_path(Path(__file__).parents[2] / "scripts" / "benchmarks" / "viewer.py")
    ended, pictures = script["visit_with_tab"](viewer.server.url, (400, 300), 0.1)
    assert pictures[0][0] < ended and pictures[0][1] < 400 and pictures[-1][1:] == (400, 300)
