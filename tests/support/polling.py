import socket
import time

_allocated_ports = set()


def wait_until(condition, description, timeout_seconds=30):
    """Polls `condition` and returns its first truthy result. `timeout_seconds` detects a hang, not slowness."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, (
            f"timed out after {timeout_seconds} s waiting for {description() if callable(description) else description}"
        )
        time.sleep(0.03)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    if port in _allocated_ports:
        return find_free_port()
    _allocated_ports.add(port)
    return port
