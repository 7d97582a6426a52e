import socket
import stat

import pytest

from milter.config import Address, Listener
from milter.errors import NbmilterError
from milter.servers.daemon.listeners import listening
from tests.harness.programs import free_port


def on(address):
    return listening({"milter": Listener(Address(address))})


def test_a_unix_socket_is_open_to_local_users_and_removed_at_the_end(scratch):
    with on(f"unix:{scratch}/s"):
        assert stat.filemode((scratch / "s").stat().st_mode) == "srw-rw-rw-"
    assert not (scratch / "s").exists()


def test_a_stale_socket_is_replaced(scratch):
    socket.create_server(f"{scratch}/s", family=socket.AF_UNIX).close()
    with on(f"unix:{scratch}/s"), socket.socket(socket.AF_UNIX) as client:
        assert client.connect_ex(f"{scratch}/s") == 0


@pytest.mark.parametrize("address", ["unix:{scratch}/s", "localhost:{port}"])
def test_an_address_in_use_is_named_and_left_to_its_owner(address, scratch):
    address = address.format(scratch=scratch, port=free_port())
    with on(address) as [(_, first)]:
        with (
            pytest.raises(NbmilterError, match=f"milter. cannot listen on {address}: .* in use"),
            on(address),
        ):
            pass
        with socket.socket(first.family) as client:
            assert client.connect_ex(first.getsockname()) == 0


def test_a_file_in_the_way_is_kept(scratch):
    (scratch / "s").write_text("precious")
    with pytest.raises(NbmilterError, match="not a socket"), on(f"unix:{scratch}/s"):
        pass
    assert (scratch / "s").read_text() == "precious"


@pytest.mark.parametrize(("name", "cause"), [("missing/s", "create its folder"), ("s" * 200, "too long")])
def test_a_bad_path_is_explained(name, cause, scratch):
    with pytest.raises(NbmilterError, match=cause), on(f"unix:{scratch}/{name}"):
        pass
