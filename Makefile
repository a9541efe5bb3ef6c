# `make run` and `make test` each set up all that they need: TeX where it is missing, and .venv.
PYTHON ?= python3
BIN := .venv/bin
TEX_PACKAGES := texlive-latex-base preview-latex-style dvipng
STYLE_PACKAGES := texlive-fonts-recommended texlive-latex-recommended texlive-latex-extra latex-cjk-chinese-arphic-gbsn00lp

.PHONY: run test lint tex styles browser swift host

run: tex .venv/.has-model
	$(BIN)/formula-kit run quick

test: styles browser .venv/.has-dev swift host
	$(BIN)/pytest -n auto --dist loadfile
	@if command -v nvidia-smi >/dev/null; then $(BIN)/pytest -m cuda; fi

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

tex:
	@{ command -v latex && command -v dvipng && kpsewhich preview.sty; } >/dev/null || sh .ci/install $(TEX_PACKAGES)

# What every style but the competition's needs.
styles: tex
	@kpsewhich txfonts.sty mathtools.sty upgreek.sty gbsnu4e.pfb >/dev/null || sh .ci/install $(STYLE_PACKAGES)

browser:
	@command -v chromium >/dev/null || sh .ci/install chromium fonts-dejavu-core

# ms-swift, for `backend: swift`. It needs an older trl and PyTorch.
swift: .venv-swift/.ready

# The organisers' version of transformers, for `export --host-python`.
host: .venv-host/.ready

# These two borrow whatever suits them from .venv.
PACKAGES_swift := --editable ".[swift]"
# The extra brings an older `kernels`: transformers imports the one in .venv otherwise, and fails.
# The original format's own code imports timm and einops.
PACKAGES_host := "transformers[hub-kernels]==4.55.2" timm einops
SITE := -c "import sysconfig; print(sysconfig.get_path('purelib'))"

.venv-%/.ready: pyproject.toml | .venv/.has-model
	@echo Installing $(PACKAGES_$*) in $(@D).
	$(BIN)/python -m venv --without-pip $(@D)
	$(BIN)/python $(SITE) > "$$($(@D)/bin/python $(SITE))/main.pth"
	$(@D)/bin/python -m pip install --quiet --no-warn-conflicts $(PACKAGES_$*)
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-%: pyproject.toml | $(BIN)/python
	@echo "Installing formula-kit[$*] in .venv. With PyTorch, that takes some minutes."
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
