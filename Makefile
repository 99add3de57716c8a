PYTHON ?= python3
export DO_NOT_TRACK = 1
# Tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint compat oracle benchmark

demo: .venv-demo/installed
	cd example_project && export PATH="$(CURDIR)/.venv-demo/bin:$$PATH" && \
		dbt-oci build --oci-sandbox && dbt-oci health && dbt-oci annotate --oci-sandbox && \
		dbt-oci graph && dbt-oci status --oci-sandbox && python demo_changes.py

test: .venv/installed
	.venv/bin/pytest --numprocesses 3 --dist loadgroup

quick: .venv/installed
	.venv/bin/pytest --quiet --numprocesses 3 --dist worksteal -m "not slow"

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

compat: .venv/installed
	.ci/compat

oracle: .venv/installed
	@test -n "$$TEST_ORACLE_HOST" || { echo "Set TEST_ORACLE_HOST and the other variables in CONTRIBUTING.md."; exit 2; }
	.venv/bin/pytest -m oracle --junitxml=.venv/oracle.xml -o junit_family=legacy

benchmark: .venv/installed
	PATH="$(CURDIR)/.venv/bin:$$PATH" python benchmarks/overhead.py
	PATH="$(CURDIR)/.venv/bin:$$PATH" python benchmarks/backlog.py
	PATH="$(CURDIR)/.venv/bin:$$PATH" python benchmarks/shared_state.py
	PATH="$(CURDIR)/.venv/bin:$$PATH" python benchmarks/gate.py
	PATH="$(CURDIR)/.venv/bin:$$PATH" python benchmarks/annotate.py

.venv-demo/installed: EXTRAS = demo
.venv/installed: EXTRAS = test,lint
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --disable-pip-version-check $(PIP_OPTIONS) --editable ".[$(EXTRAS)]"
	touch $@
