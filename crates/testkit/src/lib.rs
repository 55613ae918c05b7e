//! A real control plane on loopback, and the means to drive it.
//!
//! The end-to-end tests, the demo and the benchmark all sit on this. It shares no code with the
//! product, and panics on any failure, since its callers could only do the same.

pub mod api;
pub mod audit;
pub mod control_plane;
pub mod controller;
pub mod forward_proxy;
pub mod history;
pub mod objects;
pub mod pki;
pub mod process;
pub mod proxy;
pub mod relay;
pub mod softhsm;
pub mod stock;
pub mod tools;
pub mod vault;
pub mod wait;
pub mod webhook;
pub mod wire;

pub use api::{Api, Kind};
pub use control_plane::ControlPlane;
pub use controller::Controller;
