BIN := .venv/bin
export PHOTOS PYTHON

.PHONY: demo test lint wheel benchmarks plain-environment dev-environment

demo: plain-environment
	@.venv-plain/bin/python examples/demo.py demo "$$PHOTOS"

# Hundreds of subprocesses import the bytecode. Workers fill the cores, so BLAS threads would only spin.
test: dev-environment
	$(BIN)/python -m compileall -q src
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

lint: dev-environment
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: dev-environment
	$(BIN)/python tests/installed.py

benchmarks: dev-environment
	$(BIN)/pip install -e ".[benchmarks]"
	$(BIN)/python benchmarks/cpu_speed.py "$$TEPAL_DATA"
	$(BIN)/python benchmarks/accuracy.py "$$TEPAL_DATA"
	$(BIN)/python benchmarks/quality.py "$$TEPAL_DATA"
	$(BIN)/python benchmarks/answer_precision.py "$$TEPAL_DATA"
	$(BIN)/python benchmarks/inferred_observations.py "$$TEPAL_DATA" --seeds 4
	$(BIN)/python benchmarks/fusion_accuracy.py "$$TEPAL_DATA"
	$(BIN)/python benchmarks/short_list_coverage.py "$$TEPAL_DATA"
	$(BIN)/python benchmarks/subclass_recovery.py "$$TEPAL_DATA"
	$(BIN)/python benchmarks/add_accuracy.py "$$TEPAL_DATA"
	$(BIN)/python benchmarks/command_speed.py "$$TEPAL_DATA"
	$(BIN)/python benchmarks/serving.py "$$TEPAL_DATA"
	$(BIN)/python benchmarks/survey_grouping.py "$$TEPAL_DATA" "$$(mktemp -d)"
	$(BIN)/python benchmarks/review_speed.py "$$TEPAL_DATA"
	$(BIN)/python benchmarks/disagreement.py "$$TEPAL_DATA"
	$(BIN)/python benchmarks/offline_app.py "$$TEPAL_DATA"
	$(BIN)/python benchmarks/field_app.py "$$TEPAL_DATA"
	$(BIN)/python benchmarks/frozen_scale.py
	$(BIN)/python benchmarks/edit_scale.py
	$(BIN)/python benchmarks/fine_tuning.py "$$TEPAL_DATA/seedlings"
	$(BIN)/python benchmarks/step.py --photos "$$TEPAL_DATA/flowers102"
	$(BIN)/python benchmarks/clustering.py
	$(BIN)/python benchmarks/large_head.py
	$(BIN)/python benchmarks/fisher_speed.py "$$TEPAL_DATA/flowers102"
	$(BIN)/python benchmarks/fisher_scale.py
	$(BIN)/python benchmarks/split_speed.py
	$(BIN)/python benchmarks/duplicate_recall.py "$$TEPAL_DATA"

plain-environment:
	@sh scripts/ensure-venv.sh .venv-plain .

dev-environment:
	@sh scripts/ensure-venv.sh .venv ".[dev]"
