GO ?= go
PACKAGES ?= ./...
TESTFLAGS ?=
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/counterfoil

LINT_VERSION := v2.15.0
LINT := $(CACHE)/golangci-lint-$(LINT_VERSION)/golangci-lint
RABBITMQ4 := $(CACHE)/rabbitmq-4.2

# The packages that run goroutines of their own or are shared between them.
CONCURRENT := ./chain/... ./api/... ./tap/... ./networks ./policy/...

# The modules besides the main one, kept apart so that their dependencies stay out of foil.
FABRIC := chain/fabric chain/fabric/chaincode
MODULES := $(FABRIC) networks/peers

export GO

# Tests and benchmarks run what is shipped, which has no C in it. That also links faster.
export CGO_ENABLED = 0

.PHONY: bench bench-parts build dist fuzz listings mutants soak test test-install test-long test-race test-rabbitmq4 lint

# Build foil, foil-verify, foil-fabric and foil-chaincode into bin/.
build:
	for module in . $(FABRIC); do $(GO) build -C $$module -trimpath -o "$(CURDIR)/bin/" ./cmd/... || exit; done

# Static archives and their checksums, in dist/. PLATFORMS=linux/amd64 makes only that one.
dist:
	@.ci/dist dist $(PLATFORMS)

# Record additions to the Go API, the commands and the HTTP API, which are then promised for ever.
listings:
	$(GO) test -count=1 ./internal/surface ./cmd/foil/internal/cli ./cmd/foil-verify -run '^TestListing' -update

# Run the tests. Brokers that they need are installed, or their tests are listed as skipped.
test:
	@.ci/test -timeout 20m $(TESTFLAGS) $(PACKAGES)
ifeq ($(PACKAGES),./...)
	@for module in $(MODULES); do $(GO) test -C $$module -count=1 -timeout 20m $(TESTFLAGS) ./... || exit; done
endif

# The same, with the long runs.
test-long:
	@FOIL_LONG=1 .ci/test -timeout 2h $(TESTFLAGS) $(PACKAGES)

# The demo outside the checkout: from this system's archive, and from go install of the last commit.
test-install:
	@FOIL_LONG=1 .ci/test -timeout 1h ./internal/install

# The concurrent packages under the race detector, which needs a C compiler.
# With -short, slow tests that use one goroutine stand aside.
test-race:
	@CGO_ENABLED=1 .ci/test -race -short -timeout 30m $(TESTFLAGS) $(CONCURRENT)

# The broker side against RabbitMQ 4.2 in place of the system's.
test-rabbitmq4: $(RABBITMQ4)/.installed
	@FOIL_RABBITMQ=$(RABBITMQ4) .ci/test -timeout 20m $(TESTFLAGS) ./tap/...

# Over 200 injected faults, on three seeds or those in FOIL_SEEDS.
soak:
	@FOIL_LONG=1 .ci/test -v -timeout 3h -run '^TestSoak$$' ./networks/faults

# The fault runner on builds with one defect each, which its checker must catch.
mutants:
	@FOIL_LONG=1 .ci/test -v -timeout 1h -run '^TestMutants$$' ./networks/faults

# Each fuzz target in turn, for two minutes or FUZZTIME. FUZZ=receipt runs those whose package or name matches.
fuzz:
	@.ci/fuzz '$(FUZZ)'

# Counterfoil beside its peers, on a Linux machine with nothing else to do. BENCH=Growth runs one part.
bench:
	cd networks/peers && $(GO) test -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -timeout 1h

# Decisions, sealing, payload rules, the store and the index, each within one process.
bench-parts:
	$(GO) test -p 1 -run '^$$' -bench . -benchtime 2s ./policy ./policy/payload ./abe/... ./chain/internal/store ./chain/internal/index

lint: $(LINT)
	@unformatted=$$("$$($(GO) env GOROOT)/bin/gofmt" -l .) && [ -z "$$unformatted" ] || \
		{ printf 'Run gofmt -w on:\n%s\n' "$$unformatted" >&2; exit 1; }
	$(GO) vet $(PACKAGES)
	$(LINT) run $(PACKAGES)
	for module in $(MODULES); do (cd $$module && $(GO) vet ./... && $(LINT) run) || exit; done
	.ci/lint-js

$(LINT):
	GOBIN=$(@D) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

$(RABBITMQ4)/.installed:
	@command -v micromamba >/dev/null || \
		{ echo 'RabbitMQ 4.2 comes from conda-forge: install micromamba, then run this again.' >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(@D) --override-channels --channel conda-forge 'rabbitmq-server=4.2'
	@touch $@
