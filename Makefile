PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test test-long slow-tests lint sanitize fuzz bench bench-runtimes cluster-archive gpu-checks

$(VENV)/.tools: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --upgrade "pip>=25.1"
	$(BIN)/pip install -q --group dev
	touch $@

$(VENV)/.built: $(VENV)/.tools setup.py $(shell find kernels -type f)
	$(BIN)/pip install -q --no-build-isolation -e ".[rerank,plot]"
	touch $@

demo: $(VENV)/.built
	$(BIN)/python pipelines/rerank_demo.py

lint: $(VENV)/.built
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(shell find kernels benchmarks -name '*.pyx' -o -name '*.pxd')
	$(BIN)/mypy

test: lint
	$(BIN)/pytest -q -m "not slow"

# Kills, the autoscaler, real models on Ray and the parity sweeps; and the sanitizers beside them.
test-long: slow-tests sanitize

slow-tests: $(VENV)/.built
	$(BIN)/pytest -q -m slow

# A second copy of the package, built with AddressSanitizer and UBSan.
SANITIZED := build/sanitized
UNDER_SANITIZERS = cd $(SANITIZED) && PYTHONPATH=. ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" python

$(SANITIZED)/.built: $(VENV)/.built $(shell find raytok -name '*.py' -o -name '*.json')
	RAYTOK_SANITIZE=1 $(BIN)/python setup.py -q build --build-lib $(SANITIZED) --build-temp build/sanitizing
	touch $@

sanitize: $(SANITIZED)/.built
	$(UNDER_SANITIZERS) -m pytest -q --capture=sys -m "not slow" -o pythonpath= \
		$(addprefix $(CURDIR)/tests/test_,safety.py parity.py tokenizer.py loading.py bpe.py) \
		$(addprefix $(CURDIR)/tests/test_,chunks.py cpu_kernels.py) \
		-k "not (paraphrase or gte or roberta or mbert or t5)"

TARGET ?= text
SECONDS ?= 600
fuzz: $(SANITIZED)/.built
	$(UNDER_SANITIZERS) $(CURDIR)/tests/fuzz.py $(TARGET) $(SECONDS)

# make bench CORPUS=folder-of-jsonl.gz; the peers get an environment of their own.
.venv-peers/.tools: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	touch $@

bench: $(VENV)/.built .venv-peers/.tools
	$(BIN)/python -m benchmarks.throughput "$(CORPUS)" --chart build/throughput.png

# The last commit, for cluster.yaml to send to its nodes.
cluster-archive:
	mkdir -p build
	git archive --prefix=raytok/ -o build/raytok.tar.gz HEAD

# make bench-runtimes CANDIDATES=beir-folder; these peers need raytok[rerank] beside them.
.venv-runtimes/.tools: benchmarks/runtimes.txt
	$(PYTHON) -m venv .venv-runtimes
	.venv-runtimes/bin/pip install -q -r $< -e ".[rerank,plot]"
	touch $@

bench-runtimes: .venv-runtimes/.tools
	.venv-runtimes/bin/python -m benchmarks.runtimes "$(CANDIDATES)"

# Needs neither Ray nor a network: make gpu-checks RAYTOK_TOKENIZER=path/to/tokenizer.json
gpu-checks:
	python -m pytest -q tests/test_gpu.py
	python -m benchmarks.gpu
