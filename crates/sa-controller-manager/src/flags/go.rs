//! Values as Go's flag packages read them, so that arguments carry over from kube-controller-manager.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

pub use sa_policy::duration::parse as duration;

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| !duration.is_zero())
        .ok_or("it must be greater than zero".into())
}

pub fn boolean(text: &str) -> Result<bool, String> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("write true or false".into()),
    }
}

/// The addresses to try listening on, in order. None means not to listen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindAddress(pub Vec<SocketAddr>);

pub fn bind_address(text: &str) -> Result<BindAddress, String> {
    let addresses = match text.strip_prefix(':') {
        _ if text == "0" => Some(Vec::new()),
        // The first takes IPv4 too, and fails where there is no IPv6.
        Some(port) => {
            ["[::]", "0.0.0.0"].iter().map(|host| format!("{host}:{port}").parse().ok()).collect()
        }
        None => text.to_socket_addrs().ok().map(Vec::from_iter),
    };
    addresses
        .map(BindAddress)
        .ok_or("write HOST:PORT, :PORT for every interface, or 0 for none".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_port_means_every_interface_and_zero_means_off() {
        let read =
            |text| Vec::from_iter(bind_address(text).unwrap().0.iter().map(SocketAddr::to_string));
        assert_eq!(read(":80"), ["[::]:80", "0.0.0.0:80"]);
        assert_eq!(read("[::1]:80"), ["[::1]:80"]);
        assert!(read("0").is_empty());
        assert!(bind_address("8080").is_err());
    }
}
