NAME := sa-controller-manager
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
TARGET ?= $(shell uname -m)-unknown-linux-gnu
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
STATIC := $(TARGET_DIR)/$(TARGET)/release/$(NAME)
IMAGE ?= $(NAME):$(VERSION)
# Tests mostly wait, so more run at once than there are cores. Each takes a control plane.
TEST_THREADS ?= 4

.PHONY: help build demo dev test lint static image dist

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

build: ## Build for development
	cargo build --locked --workspace

demo: build ## Show the controllers at work on a local control plane
	@$(TARGET_DIR)/debug/demo

dev: build ## Leave that control plane running, and print its KUBECONFIG
	@$(TARGET_DIR)/debug/demo --keep

test: build ## Run the unit and end-to-end tests
	cargo test --locked --workspace -- --test-threads=$(TEST_THREADS)

lint: ## Check formatting, Rust, shell scripts and dependencies
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck .ci/run scripts/*.sh
	cargo deny --locked check bans licenses sources

static: ## Build the static release binary (Linux)
	RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target $(TARGET) --package $(NAME)

image: static ## Build the container image, tagged IMAGE
	scripts/image.sh $(STATIC) $(IMAGE)

dist: static ## Put the binary archive, the chart and checksums in dist/
	rm -rf dist && mkdir dist
	tar -czf dist/$(NAME)-$(VERSION)-$(TARGET).tar.gz --owner=0 --group=0 \
		LICENSE README.md deploy docs -C $(dir $(STATIC)) $(NAME)
	"$$(scripts/tool.sh helm)" package charts/$(NAME) --destination dist
	cd dist && sha256sum -- * > SHA256SUMS
