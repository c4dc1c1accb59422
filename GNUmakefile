NAME := terraform-provider-crabbox

# Lock files pin a version to its checksum, so each build needs a version of its own: the patch
# number is the time of the build.
SERIES := $(or $(shell git describe --tags --abbrev=0 --match 'v*' 2>/dev/null | sed -E 's/^v([0-9]+\.[0-9]+).*/\1/'),0.0)
VERSION := $(SERIES).$(shell date +%s)
PLATFORM = $(shell go env GOOS)_$(shell go env GOARCH)
PLATFORMS := linux_amd64 linux_arm64 darwin_amd64 darwin_arm64 windows_amd64 windows_arm64
BINARY = $(NAME)_v$(VERSION)$(shell go env GOEXE)
ASSET = $(NAME)_$(VERSION)
BUILD = go build -ldflags '-s -w -X main.version=$(VERSION)'

PLUGINS = $(HOME)/.terraform.d/plugins/terraform.local/crabbox/crabbox
BINDIR = $(HOME)/.local/bin
IMAGE = $(NAME):$(VERSION)
IMAGE_PLATFORM = linux/$(shell go env GOARCH)
BACKEND = proxmox
CLI = $(if $(shell command -v tofu),tofu,terraform)
MODEL_SEED ?= $(lastword $(subst ., ,$(VERSION)))
FUZZ_TIME = 30s

export CGO_ENABLED := 0
export PATH := $(CURDIR)/.tools/bin:$(PATH)
# Cached findings name their files by absolute path. In a shared cache they can name another checkout,
# and once that is deleted its nolint directives no longer apply.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache$(CURDIR)
TOOLS := scripts/tools.sh
SYSTEMS := terraform tofu oldest-terraform oldest-tofu terragrunt docker busybox kubernetes etcd agent-sandbox postgres pgbouncer sqlite3 sshd rsync
# Test programs that take long, and so are left out of `make test`.
TAGS := bench,chaos
# The packages that have concurrency.
CONCURRENT := app backend backend/agentsandbox backend/daytonav2 backend/docker backend/remote backend/ssh cache engine provider
# These have it too, but most of their tests are sequential, and SQLite is slow under the race detector.
# `make race` runs only their RACE_TESTS.
SLOW_CONCURRENT := backend/daytona backend/proxmox cli ledger
RACE_TESTS = Concurrent|Share|Cache|ReapEvery|Refill|Pool_|Quota|During
RACE = CRABBOX_TEST_SCHEMAS= CGO_ENABLED=1 go test -race -vet=off -short -p=3 -parallel=8 -timeout=20m -skip '^Test(Model|Conformance)'

# Saves about a quarter of the CPU time of the tests and of the servers that they start.
unit race test model: export GOGC := 400

.PHONY: build install dist image cross demo unit race race-all test test-all test-live model fuzz chaos bench lint docs docs-check

build:
	$(BUILD) -o bin/$(NAME) .

install:
	$(BUILD) -o '$(PLUGINS)/$(VERSION)/$(PLATFORM)/$(BINARY)' .
	@mkdir -p '$(BINDIR)'
	@ln -sf '$(PLUGINS)/$(VERSION)/$(PLATFORM)/$(BINARY)' '$(BINDIR)/$(NAME)'
	@echo 'Installed $(VERSION). Where an earlier build is in use, run `terraform init -upgrade`.'
	@echo 'For the operator commands, run $(BINDIR)/$(NAME) --help'

dist:
	rm -rf dist
	$(BUILD) -trimpath -o 'dist/$(BINARY)' .
	git archive --format=zip --add-file='dist/$(BINARY)' -o 'dist/$(ASSET)_$(PLATFORM).zip' HEAD LICENSE
	rm 'dist/$(BINARY)'
	cp terraform-registry-manifest.json 'dist/$(ASSET)_manifest.json'
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) *.zip *.json > '$(ASSET)_SHA256SUMS'

image:
	rm -rf dist/image
	GOOS=linux $(BUILD) -trimpath -o 'dist/image/$(IMAGE_PLATFORM)/$(NAME)_v$(VERSION)' .
	docker build --platform $(IMAGE_PLATFORM) --build-arg TARGETPLATFORM=$(IMAGE_PLATFORM) $(IMAGE_FLAGS) -f Dockerfile -t '$(IMAGE)' dist/image

cross:
	@for platform in $(PLATFORMS); do \
		echo "$$platform"; GOOS=$${platform%_*} GOARCH=$${platform#*_} go build -o /dev/null . || exit; \
	done

demo:
	@$(TOOLS) --any-supported $(CLI)
	@$(if $(filter docker,$(BACKEND)),$(TOOLS) docker busybox)
	@go run ./internal/testing/e2e/demo '$(CLI)' '$(BACKEND)'

# -short skips whatever needs a CLI, Docker, Kubernetes or PostgreSQL. `make test` runs the model tests.
unit:
	go test -short -p=4 -parallel=8 -skip '^TestModel' $$(go list ./... | grep -Ev '/internal/testing/(e2e|live)')

# The model tests and the conformance suite take one step at a time, and would take most of the time.
# So would the simulators' checks against the API schemas.
race:
	$(RACE) $(addprefix ./internal/,$(CONCURRENT))
	$(RACE) -run '$(RACE_TESTS)' $(addprefix ./internal/,$(SLOW_CONCURRENT))

race-all:
	$(MAKE) race RACE_TESTS=.

# Runs each scenario under one CLI. Many tests wait for servers, so more run at once than
# there are cores. The slowest packages start first.
test:
	$(TOOLS) $(SYSTEMS)
	go test -count=1 -vet=off -timeout=60m -p=3 -parallel=6 ./internal/testing/e2e ./internal/provider ./...

# Adds the other CLI, every variant of each server, and the tests that wait in real time.
test-all:
	$(TOOLS) kubelet containerd debian-guest
	CRABBOX_TEST_MATRIX=full $(MAKE) test

test-live:
	go test -count=1 -timeout=90m -v ./internal/testing/live -live

# A quarter of the 100,000 scripts is for each of fixed leases, names, pools and limits.
model:
	@echo 'MODEL_SEED=$(MODEL_SEED)'
	go test -count=1 -timeout=170m -v -run '^TestModel' ./internal/engine -rapid.seed=$(MODEL_SEED) -rapid.checks=25000

fuzz:
	@git grep '^func Fuzz' -- '*_test.go' | sed -E 's|/[^/]*:func (Fuzz[A-Za-z0-9_]*).*| \1|' | while read -r package target; do \
		echo "$$package $$target"; go test -run '^$$' -fuzz "^$$target\$$" -fuzztime=$(FUZZ_TIME) ./$$package || exit; \
	done

chaos:
	$(TOOLS) $(SYSTEMS)
	CRABBOX_TEST_MATRIX=full go test -count=1 -timeout=90m -v -tags chaos ./internal/testing/e2e/chaos

bench:
	$(TOOLS) tofu docker busybox terraform-provider-docker kubernetes etcd agent-sandbox postgres
	go test -count=1 -timeout=90m -v -tags bench ./internal/testing/e2e/bench

lint:
	$(TOOLS) golangci-lint
	go vet -tags $(TAGS) ./...
	golangci-lint run --build-tags $(TAGS) ./...

docs:
	$(TOOLS) terraform tfplugindocs
	go test ./internal/lease -run TestTransitions_MatchGuide -update
	tfplugindocs generate --provider-name crabbox

docs-check:
	$(TOOLS) terraform tfplugindocs
	@fresh=.tools/docs; rm -rf $$fresh && tfplugindocs generate --provider-name crabbox --rendered-website-dir $$fresh >/dev/null && \
		diff -ru docs $$fresh || { echo 'docs/ is out of date: run make docs' >&2; exit 1; }
