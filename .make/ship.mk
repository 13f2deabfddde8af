# The man pages, the demo, the containers and the Debian packages.

.PHONY: demo up up-tls up-secure down deb golden test-docker test-kubernetes test-deb

SUMMARY_qnode = run one node of a RaftQ cluster
SUMMARY_qctl = send, receive and administer on a RaftQ cluster

$(BUILD)/man/%.1: $(BUILD)/bin/% .make/man-page.sh
	$(STEP) .make/man-page.sh $< $(VERSION) '$(SUMMARY_$*)' >$@

$(BUILD)/man/qclient.3: client/qclient.h .make/header-man-page.sh
	$(STEP) .make/header-man-page.sh $< $(VERSION) >$@

demo: | $(READY) ## Play the five stories and a failover on three local nodes
	+@$(MAKE) $(PARALLEL) -s all
	@PATH="$(abspath $(BUILD))/bin:$$PATH" docs/demo.sh

up: ## Start three nodes in Docker, on ports 7400 to 7402, with neither logins nor TLS
	@.make/packages.sh docker certificates
	@docker/up.sh

up-tls: ## The same with TLS, and a test CA in build/tls/
	@.make/packages.sh docker certificates
	@docker/up.sh tls $(BUILD)/tls

up-secure: ## The same with TLS and logins, and a first user's password in build/tls/
	@.make/packages.sh docker certificates
	@docker/up.sh secure $(BUILD)/tls

down: ## Stop them; their volumes stay
	@.make/compose.sh down

deb: all ## Debian packages, in build/deb/
	+@$(UNLESS_DRY) .make/deb.sh $(BUILD)/deb $(VERSION) $(MAKE) --no-print-directory -s

golden: all java ## Record this version's symbols, data and backup, which later ones must still read
	RAFTQ_BUILD=$(BUILD) /usr/bin/python3 -B tests/e2e/record_golden.py

test-docker: | $(READY) ## Build the image, then kill, cut off and recreate its containers
	$(call run_checks,$(CHECKS)/docker/compose)

test-kubernetes: | $(READY) ## Run the manifest under Kubernetes' own API server and controllers
	$(call run_checks,$(CHECKS)/docker/kubernetes)

test-deb: | $(READY) ## Install the packages in a clean container, and run the demo there
	$(call run_checks,$(CHECKS)/docker/deb)

$(CHECKS)/docker/compose $(CHECKS)/docker/kubernetes: $(BUILD)/bin/qctl
$(CHECKS)/docker/deb: deb
$(CHECKS)/docker/compose $(CHECKS)/docker/kubernetes $(CHECKS)/docker/deb:
	$(CHECK) env RAFTQ_BUILD=$(BUILD) PYTHONPATH=tests/e2e $(PYTEST) tests/docker/test_$(@F).py
