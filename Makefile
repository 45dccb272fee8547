PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PORT ?= 8000

.PHONY: install run test lint

install: .venv/.installed

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

# MONAI Label asks for several gigabytes that its server never imports, so it is installed without its dependencies.
.venv/.installed: requirements.txt pyproject.toml .venv/pyvenv.cfg
	grep -v -e '^monailabel==' -e '^-e ' requirements.txt > .venv/lean.txt
	$(PIP) --no-warn-conflicts -r .venv/lean.txt
	$(PIP) --no-deps $$(grep '^monailabel==' requirements.txt) -e .
	touch $@

.venv/.installed-dev: requirements-dev.txt .venv/.installed
	grep == .venv/lean.txt > .venv/pins.txt
	$(PIP) --no-warn-conflicts -c .venv/pins.txt -r requirements-dev.txt
	touch $@

.studies:
	cp -R sample_data $@

run: .venv/.installed | .studies
	$(BIN)/lungseg serve .studies --port $(PORT)

test: .venv/.installed-dev
	@sh tests/install-programs.sh
	@sh tests/install-slicer.sh .venv/slicer
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(TESTS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npx --yes eslint@10.17.0 lungseg_app/server
