//! The chart and the image under real kubelets, on kubeadm clusters whose nodes are containers.
//!
//! `make test-cluster` builds the images and runs these. They take their commands and files from the
//! manual, so that it cannot drift.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod cluster;
mod lone_node;
mod managed;
mod manual;
mod node;
mod traffic;
mod two_nodes;
mod without_stock;
