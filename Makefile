# Needs only Python 3.11 or newer. PYTHON=... names the interpreter; ARGS=... goes to the program that a target runs.
PYTHON ?= $(shell for python in python3 python3.11 python3.12 python3.13 python3.14 python; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder
INSTALLED := .venv/.installed
LIGHTNING := build/agentlightning
WHEEL := build/wheel
CLIENT := build/client
RELEASES := $(shell awk '/^[0-9]/ {print "build/releases/" $$2 "/.installed"}' tests/upgrade/releases.txt)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-quick test-wheel test-deploy lint docs bench chaos install agentlightning releases lock

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/  make \1	\2/p' Makefile

demo: $(INSTALLED) ## Start a throwaway resman and run a job on it
	@$(BIN)/resman demo

# The tests in the lab mostly wait, so more processes than cores pay.
test: $(INSTALLED) ## Run the tests, on a PostgreSQL and a Redis of their own
	$(PYTEST) --numprocesses 5 $(ARGS)

test-quick: $(INSTALLED) ## Run the tests that need no lab and are not slow
	$(PYTEST) --numprocesses 3 -m "not (lab or slow or long)" $(ARGS)

test-wheel: $(INSTALLED) ## Install both wheels with the newest dependencies, and try every kind of process
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(WHEEL)
	$(BIN)/uv build --quiet --wheel --python $(BIN)/python --out-dir $(WHEEL)/dist
	$(BIN)/uv pip install --quiet --refresh --python $(WHEEL) $(WHEEL)/dist/*.whl
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(CLIENT)
	$(BIN)/uv build --quiet --wheel --python $(BIN)/python --out-dir $(CLIENT)/dist deploy/client
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(CLIENT) $(CLIENT)/dist/*.whl
	@echo "These differ from constraints.txt:"
	@$(BIN)/uv pip freeze --quiet --python $(WHEEL) | awk 'NR == FNR {pins[$$1]; next} /==/ && !($$1 in pins)' constraints.txt -
	$(BIN)/pytest tests/wheel $(ARGS)

test-deploy: $(INSTALLED) ## Build the image, and run Compose and the Helm chart in the lab (Debian, as root)
	tests/lab/lab install
	tests/lab/lab install-deploy
	@set -e; \
	variables=$$(tests/lab/lab env 2>/dev/null) || { trap 'tests/lab/lab down' EXIT; variables=$$(tests/lab/lab up); }; \
	eval "$$variables"; \
	RESMAN_REQUIRE_LAB=1 $(BIN)/pytest tests/deploy --timeout 1200 $(ARGS)

lint: $(INSTALLED) ## Check style, types, the direction of imports and the migrations
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python manage.py makemigrations --check --dry-run --settings tests.offline_settings

docs: $(INSTALLED) ## Generate the references of commands and settings from the code
	DJANGO_SETTINGS_MODULE=tests.offline_settings $(BIN)/python -m scripts.docs

bench: $(INSTALLED) agentlightning ## Compare resman with bare Docker and Kubernetes clients, and with Agent Lightning
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(INSTALLED) ## Run 1,000 jobs under faults in the lab, as root; ARGS=--help lists the options
	$(BIN)/python -m tests.chaos $(ARGS)

install: $(INSTALLED) ## Make .venv, with resman and the tools to work on it

agentlightning: $(if $(RESMAN_AGL_PYTHON),,$(LIGHTNING)/.installed) ## Install Agent Lightning apart, for the tests that use its client

releases: $(RELEASES) ## Install each released commit apart, for the upgrade test

lock: $(INSTALLED) ## Bring constraints.txt in line with pyproject.toml; ARGS=--upgrade moves the pins
	$(BIN)/uv pip compile --quiet --universal --fork-strategy fewest --python-version 3.11 --no-header --no-annotate \
		--all-extras --output-file constraints.txt pyproject.toml $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt
	@"$(or $(PYTHON),python3)" scripts/make_venv.py
	@touch $@

# The date holds its dependencies still. Later OTLP exporters do not follow the store's address.
$(LIGHTNING)/.installed: | $(INSTALLED)
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LIGHTNING)
	$(BIN)/uv pip install --quiet --python $(LIGHTNING) --exclude-newer 2025-12-31 agentlightning==0.3.0
	@touch $@

build/releases/%/.installed: | $(INSTALLED)
	@git cat-file -e $* 2>/dev/null || { \
		echo 'The upgrade test needs commit $*, which this checkout lacks. In a shallow clone, run `git fetch --unshallow`.' >&2; \
		exit 1; }
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	git archive --prefix source/ --output $(@D)/source.tar $*
	tar -x -f $(@D)/source.tar -C $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --constraint $(@D)/source/constraints.txt $(@D)/source
	@rm -r $(@D)/source $(@D)/source.tar
	@touch $@
