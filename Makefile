NAME := sa-controller-manager
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
TARGET ?= $(shell uname -m)-unknown-linux-gnu
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
STATIC := $(TARGET_DIR)/$(TARGET)/release/$(NAME)
DYNAMIC := $(TARGET_DIR)/release/$(NAME)
IMAGE ?= $(NAME):$(VERSION)
# Tests mostly wait, so more run at once than there are cores. Each takes a control plane.
TEST_THREADS ?= 4

# Some tests need root: to become a second user, or to listen on the port of a name server.
SKIP ?= $(if $(filter 0,$(shell id -u)),,as_root)
KUBERNETES_VERSIONS := 1.29.4 1.30.3 1.31.4 1.32.3 1.33.4 1.34.3

.PHONY: help build demo dev test test-long test-cluster test-matrix soak bench lint static dynamic image dist

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

build: ## Build for development
	cargo build --locked --workspace

demo: build ## Show the controllers at work on a local control plane
	@$(TARGET_DIR)/debug/demo

dev: build ## Leave that control plane running, and print its KUBECONFIG
	@$(TARGET_DIR)/debug/demo --keep

test: build ## Run the unit and end-to-end tests
	$(if $(SKIP),@echo "Leaving out the tests whose names contain: $(SKIP)")
	cargo test --locked --workspace -- --test-threads=$(TEST_THREADS) $(SKIP:%=--skip %)

test-long: build ## Watch a real 10-minute token be renewed and expire
	cargo test --locked --workspace --test e2e -- --ignored

test-cluster: ## Run the chart on kubeadm clusters whose nodes are Docker containers
	images=$$(scripts/cluster-images.sh) && CLUSTER_IMAGES=$$images cargo test --locked --package e2e \
		--features cluster --test cluster -- --test-threads=1 --nocapture $(ONLY)

# Kubernetes has no external signing before 1.32.
test-matrix: ## Run the tests on Kubernetes 1.29 to 1.34
	@set -e; for version in $(KUBERNETES_VERSIONS); do \
		case $$version in 1.29.* | 1.30.* | 1.31.*) skip=signer::;; *) skip=;; esac; \
		echo "== Kubernetes $$version"; \
		KUBERNETES_VERSION=$$version $(MAKE) --no-print-directory test SKIP="$(SKIP) $$skip"; \
	done

soak: build static ## Run 1,000 random histories under faults, then soak for 20 minutes
	SA_CONTROLLER_MANAGER=$(STATIC) $(TARGET_DIR)/debug/soak $(SOAK)

bench: static dynamic ## Compare with the real kube-controller-manager (about an hour)
	cargo build --locked --profile harness --package sa-testkit --bin bench
	etcd=$${ETCD:-$$(scripts/tool.sh etcd3.5)} && ETCD=$$etcd \
		SA_CONTROLLER_MANAGER=$(STATIC) DYNAMIC=$(DYNAMIC) $(TARGET_DIR)/harness/bench $(BENCH)

lint: ## Check formatting, Rust, shell scripts and dependencies
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- --deny warnings
	shellcheck .ci/run scripts/*.sh tests/cluster/node/*.sh
	cargo deny --locked check bans licenses sources

static: ## Build the static release binary (Linux)
	RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target $(TARGET) --package $(NAME)

dynamic: ## Build the release binary that can load a PKCS#11 module
	cargo build --locked --release --package $(NAME)

image: static ## Build the container image, tagged IMAGE
	scripts/image.sh $(STATIC) $(IMAGE)

dist: static dynamic ## Put the binary archives, the chart and checksums in dist/
	rm -rf dist && mkdir dist
	tar -czf dist/$(NAME)-$(VERSION)-$(TARGET).tar.gz --owner=0 --group=0 \
		LICENSE README.md deploy docs -C $(dir $(STATIC)) $(NAME)
	tar -czf dist/$(NAME)-$(VERSION)-$(shell uname -m)-pkcs11.tar.gz --owner=0 --group=0 \
		LICENSE README.md deploy docs -C $(dir $(DYNAMIC)) $(NAME)
	"$$(scripts/tool.sh helm)" package charts/$(NAME) --destination dist
	cd dist && sha256sum -- * > SHA256SUMS
