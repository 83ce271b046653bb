from tests.support.sidecar import run_command


def test_the_demo_runs_where_the_sdk_is_disabled():
    status, output, errors = run_command("demo", env={"OTEL_SDK_DISABLED": "true"}, cold_start=True)
    assert (status, errors) == (0, "")
    assert "host_secret_read high action" in " ".join(output.partition("cat id_rsa")[2].split()[1:4])
