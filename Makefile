# Builds and environments live outside the checkout, where a fresh clone finds them again.
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rowpane-dev
PYTHON ?= python3

export CARGO_TARGET_DIR ?= $(CACHE)/target
export ROWPANE_PEERS ?= $(CACHE)/peers
export TL_DISABLE_ANALYTICS = 1
# Tests start many interpreters, and torch takes far longer to import from source.
export UV_COMPILE_BYTECODE = 1

TOOLS := $(CACHE)/tools/bin
DEV := $(CACHE)/dev/bin
DEMO := $(CACHE)/demo/bin
BENCH := $(CACHE)/bench-env/bin
INSTALL := $(TOOLS)/uv pip install --quiet --python
# Tests check our own arithmetic for overflow, and share the dependencies' build with the wheel.
CHECKED := --config 'profile.release.package.rowpane-core.overflow-checks=true'

.PHONY: demo test lint format bench wheel dev own-build
.NOTPARALLEL:

demo: wheel $(DEMO)/python
	$(INSTALL) $(DEMO)/python --group demo --reinstall-package rowpane dist/*.whl
	$(DEMO)/python docs/examples/weather.py

test: dev
	cargo test --release --locked --workspace $(CHECKED)
	$(DEV)/pytest -n 2 -m 'not install'
	$(DEV)/pytest -m install

lint: dev
	cargo fmt --all --check
	PYO3_PYTHON=$(TOOLS)/python cargo clippy --release --locked --workspace --all-targets -- -D warnings
	$(DEV)/ruff check
	$(DEV)/ruff format --check
	$(DEV)/mypy --cache-dir $(CACHE)/mypy
	MYPY_CACHE_DIR=$(CACHE)/mypy $(DEV)/python -m mypy.stubtest rowpane._core

format: dev
	cargo fmt --all
	$(DEV)/ruff check --fix
	$(DEV)/ruff format

# The peers' pins would downgrade what the tests use. uv links torch rather than fetching it again.
bench: dev $(BENCH)/python
	$(INSTALL) $(BENCH)/python --group test --group bench --reinstall-package rowpane dist/*.whl
	$(BENCH)/pytest benches --write-docs

wheel: $(TOOLS)/maturin own-build
	rm -rf dist
	$(TOOLS)/maturin build --release --locked --interpreter $(TOOLS)/python --out dist

# Peers whose pins clash with the rest get a folder each, which tests put on a subprocess's path.
dev: wheel $(DEV)/python $(patsubst tests/peers/%.txt,$(ROWPANE_PEERS)/%/.installed,$(wildcard tests/peers/*.txt))
	$(INSTALL) $(DEV)/python --group test --group lint --reinstall-package rowpane dist/*.whl

$(ROWPANE_PEERS)/%/.installed: tests/peers/%.txt | $(DEV)/python
	cmp -s $< $@ || { rm -rf $(@D) && $(INSTALL) $(DEV)/python --no-deps --target $(@D) -r $<; }
	cp $< $@

# Cargo goes by modification times, so it could take another checkout's build for this one's.
own-build:
	@mkdir -p $(CARGO_TARGET_DIR)
	@[ "$$(cat $(CARGO_TARGET_DIR)/checkout 2>/dev/null)" = "$(CURDIR)" ] || touch rust/*/src/lib.rs
	@echo "$(CURDIR)" > $(CARGO_TARGET_DIR)/checkout

$(TOOLS)/maturin:
	$(PYTHON) -m venv $(CACHE)/tools
	$(TOOLS)/pip install --quiet uv 'maturin>=1.9.4,<2'

$(DEV)/python $(DEMO)/python $(BENCH)/python: | $(TOOLS)/maturin
	$(PYTHON) -m venv $(patsubst %/bin/python,%,$@)
