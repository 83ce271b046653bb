"""The baseline: a Python process that only forwards gRPC request bytes."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"


def main(listen_address: str, backend_address: str) -> None:
    export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = grpc.insecure_channel(backend_address).unary_unary(
        f"/{SERVICE}/Export"
    )
    handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(lambda body, _: export(body))
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(SERVICE, {"Export": handler})])
    server.add_insecure_port(listen_address)
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main(*sys.argv[1:])
