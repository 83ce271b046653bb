PYTHON ?= python3
BIN := .venv/bin
PROTOC := .cache/protoc/bin/python -m grpc_tools.protoc -Iproto proto/sandbox_escape/otlp/view.proto
FUZZ_SECONDS ?= 120
# Most tests wait on a process, so workers may outnumber cores.
WORKERS ?= 5
# Otherwise each worker and each process that a test starts would compile the source again.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := pytest -q -n $(WORKERS) --dist worksteal $(TESTS)

.PHONY: demo install test test-floors test-backends lint docs proto check-proto check-package bench fuzz clean

demo: install
	@$(BIN)/sandbox-escape demo

install: .venv/.installed

test: .venv/.with-test
	$(BIN)/$(PYTEST)

test-floors: .cache/floors/.installed
	.cache/floors/bin/$(PYTEST)

test-backends: .venv/.with-test .venv/.with-browser
	tests/backends/install.sh
	$(BIN)/pytest -q -m backend

lint: .venv/.with-test .venv/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .cache/mypy-win32 processor/sandbox_escape

docs: install
	$(BIN)/python docs/generate.py

proto: .cache/protoc/.installed
	$(PROTOC) --python_out=processor --pyi_out=processor

# The generated code is current, and loads on the oldest protobuf that we allow.
check-proto: .cache/protoc/.installed
	$(PROTOC) --python_out=.cache/protoc --pyi_out=.cache/protoc
	for file in view_pb2.py view_pb2.pyi; do diff .cache/protoc/sandbox_escape/otlp/$$file processor/sandbox_escape/otlp/$$file || exit 1; done
	.cache/protoc/bin/python .cache/protoc/sandbox_escape/otlp/view_pb2.py

check-package:
	PYTHON=$(PYTHON) tests/check_package.sh

bench: .venv/.with-bench
	tests/backends/install.sh collector
	PYTHONPATH=processor $(BIN)/python -m benchmarks $(addprefix --corpus=,$(CORPUS)) $(BENCH_FLAGS)

fuzz: .venv/.with-test .venv/.with-fuzz
	for target in otlp_json values pipeline; do $(BIN)/python -m tests.fuzz.fuzz $$target -max_total_time=$(FUZZ_SECONDS) || exit 1; done
	$(BIN)/python -m tests.fuzz.slow $(FUZZ_SECONDS)

clean:
	rm -rf .venv .cache

.venv/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed; try make PYTHON=python3.12")'
	@echo "Installing into .venv ..."
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.with-%: .venv/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

# Built afresh, so that a dependency that is no longer declared does not linger.
.cache/floors/.installed: pyproject.toml tests/floors.py
	$(PYTHON) -m venv --clear .cache/floors
	.cache/floors/bin/python tests/floors.py > .cache/floors/pins.txt
	.cache/floors/bin/pip install --quiet --disable-pip-version-check --constraint .cache/floors/pins.txt --editable '.[test]'
	@touch $@

# Code from a newer protoc refuses to load on an older protobuf, so the oldest one generates it.
.cache/protoc/.installed:
	$(PYTHON) -m venv .cache/protoc
	.cache/protoc/bin/pip install --quiet --disable-pip-version-check grpcio-tools==1.64.1 protobuf==5.26.1
	@touch $@
