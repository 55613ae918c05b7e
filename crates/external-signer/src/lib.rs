//! Kubernetes' ExternalJWTSigner protocol: gRPC on a Unix socket, as a server and as a client.

pub mod backends;
mod client;
mod endpoint;
mod held_key;
mod keys;
mod monitor;
mod protocol;
mod server;

pub use client::{SignerClient, SignerError};
pub use endpoint::{Endpoint, Listener};
pub use keys::Keys;
pub use server::Server;
