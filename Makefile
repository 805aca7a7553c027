# Every target sets up what it needs, inside the checkout.

ENGINE := pscheduler-tool-tcpbench/engine
CARGO_FLAGS := --manifest-path $(ENGINE)/Cargo.toml
PROGRAMS := tcpbench-engine tcpbench-delay-line
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin

.PHONY: build run test lint format bench install uninstall wheel clean

build: .venv/installed
	cargo build --quiet --release --locked $(CARGO_FLAGS)
	@for program in $(PROGRAMS); do \
	    install -C $(ENGINE)/target/release/$$program $(BIN)/ || exit; \
	done

.venv/installed: pyproject.toml
	@packaging/make-venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	@touch $@

run: build
	$(BIN)/tcpbench lab --demo

test: build .venv/dev-installed
	cargo test --quiet --locked $(CARGO_FLAGS)
	$(BIN)/pytest $(TESTS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	cargo fmt --all --check $(CARGO_FLAGS)
	cargo clippy --quiet --all-targets --locked $(CARGO_FLAGS) -- -D warnings

format: .venv/dev-installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	cargo fmt --all $(CARGO_FLAGS)

bench: build .venv/dev-installed
	$(BIN)/python -m bench $(ONLY)

install: build
	DESTDIR='$(DESTDIR)' packaging/install

uninstall:
	DESTDIR='$(DESTDIR)' packaging/install --remove

wheel: .venv/installed
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .

clean:
	rm -rf .venv .cache build dist $(ENGINE)/target
