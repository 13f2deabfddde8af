# Linters and tests. Each check is a target under build/checks/ that records how it went, so that
# make runs them side by side and one failure hides no other.

SEED ?= 1
SEEDS ?= 100
# `make test` runs this many seeds from each of these starts.
TEST_SEEDS = 50
TEST_SEED_STARTS = 1 51 101 151 201 251
# End-to-end tests mostly wait, so more of them run at once than there are cores.
PYTEST = /usr/bin/python3 -m pytest -p no:cacheprovider --tb=short
PYTEST_WORKERS ?= $(shell echo $$(($(JOBS) + 1)))

CODE = wire fsm raft node client cli tests
C_FILES = $(shell find $(wildcard $(CODE)) -name '*.[ch]')
SCRIPTS = $(shell grep -rlIE '^.!.*\b(ba)?sh$$' $(wildcard .ci .make docker docs $(CODE))) \
	cli/completion.bash
TOOL_PYTHON = $(shell find $(wildcard .make docker docs $(filter-out tests,$(CODE))) -name '*.py')

CHECKS = $(BUILD)/checks
CHECK = @.make/check.sh $(CHECKS) $(@:$(CHECKS)/%=%)
LINT_CHECKS = $(addprefix $(CHECKS)/,clang-format flake8 shellcheck eslint tsc $(if $(TOOL_PYTHON),mypy) \
	$(addprefix clang-tidy/,$(filter %.c,$(C_FILES))))
UNIT_CHECKS = $(patsubst tests/%.c,$(CHECKS)/%,$(UNIT_TESTS))
SIM_CHECKS = $(addprefix $(CHECKS)/sim/,$(TEST_SEED_STARTS))

# Runs each $(1) stage of checks in turn, then prints the failures and the totals.
define run_checks
@rm -rf $(CHECKS)
+@status=0; $(foreach stage,$(1),$(MAKE) $(PARALLEL) -k $(stage) || status=1;) \
    $(UNLESS_DRY) .make/summary.sh $(CHECKS) $$status $(if $(UNLESS_DRY),; exit $$status)
endef

.PHONY: test test-unit test-e2e lint format sim lint-checks unit-checks quick-checks

# The end-to-end tests come after the rest, since they keep time and need the cores to themselves.
test: | $(READY) ## Linters, then unit, simulator and end-to-end tests under ASan and UBSan
	$(call run_checks,quick-checks $(CHECKS)/e2e)

test-unit: | $(READY) ## Only the unit tests; one alone is build/asan/unit/FOLDER/NAME
	$(call run_checks,unit-checks)

test-e2e: | $(READY) ## Only the end-to-end tests; choose some with PYTEST_ADDOPTS='-k WORD'
	$(call run_checks,$(CHECKS)/e2e)

lint: | $(READY) ## clang-format, clang-tidy, flake8, mypy, shellcheck, ESLint and tsc
	$(call run_checks,lint-checks)

format: | $(READY) ## Reformat the C sources
	@clang-format -i $(C_FILES)

sim: $(BUILD)/bin/qsim ## Simulate SEEDS clusters under faults, starting from SEED
	$< --seed $(SEED) --seeds $(SEEDS)

lint-checks: $(LINT_CHECKS)
unit-checks: $(UNIT_CHECKS)
quick-checks: all asan $(SIM_CHECKS) unit-checks lint-checks

$(CHECKS)/clang-format:
	$(CHECK) clang-format --dry-run --Werror $(C_FILES)

$(CHECKS)/clang-tidy/%:
	$(CHECK) clang-tidy --quiet $* -- $(LANGUAGE) $(WARNINGS)

$(CHECKS)/flake8:
	$(CHECK) /usr/bin/python3 -m flake8 tests $(TOOL_PYTHON)

$(CHECKS)/mypy:
	$(CHECK) /usr/bin/python3 -m mypy --strict --cache-dir $(BUILD)/mypy $(TOOL_PYTHON)

# Debian's modules are not on the path of a Node.js from elsewhere.
$(CHECKS)/eslint:
	$(CHECK) env NODE_PATH=/usr/share/nodejs eslint --format unix node/console

$(CHECKS)/tsc:
	$(CHECK) tsc --project node/console

$(CHECKS)/shellcheck:
	$(CHECK) shellcheck -x $(SCRIPTS)

$(CHECKS)/unit/%: $(ASAN)/unit/%
	$(CHECK) timeout 300 $<

$(CHECKS)/sim/%: $(ASAN)/bin/qsim
	$(CHECK) timeout 900 $< --seed $* --seeds $(TEST_SEEDS)

$(CHECKS)/e2e: all asan
	$(CHECK) env RAFTQ_BUILD=$(BUILD) $(PYTEST) -n $(PYTEST_WORKERS) --dist loadfile tests/e2e
