//! The way to the API server's port: direct, or through the proxy that kubectl would take.

use std::{env, io, net::SocketAddr, time::Duration};

use http::Uri;
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            dns::Name,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::TokioIo,
};
use parking_lot::Mutex;
use tokio::net::{TcpStream, lookup_host};
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService as Boxed};

use super::transport::PING_AFTER;

/// It is shared out among a name's addresses, so a silent first one leaves time for the next.
const TCP_TIMEOUT: Duration = Duration::from_secs(4);
const LOOKUP_PATIENCE: Duration = Duration::from_secs(1);

pub(super) fn connector(
    server: &Uri,
    proxy_url: Option<&str>,
) -> Result<Boxed<Uri, TokioIo<TcpStream>, BoxError>, &'static str> {
    let mut tcp =
        HttpConnector::new_with_resolver(tower::service_fn(|name| Box::pin(resolve(name))));
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(TCP_TIMEOUT));
    // For a server that speaks only HTTP/1.1, which has no pings.
    tcp.set_keepalive(Some(PING_AFTER));
    tcp.set_keepalive_interval(Some(PING_AFTER));
    tcp.set_keepalive_retries(Some(2));

    let Some(proxy) = choose(server, proxy_url)? else {
        return Ok(Boxed::new(tcp.map_err(BoxError::from)));
    };
    match proxy.uri().scheme_str() {
        Some("http") => {
            let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            let tunnel = proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
            Ok(Boxed::new(tunnel.map_err(BoxError::from)))
        }
        Some("socks5" | "socks5h") => {
            let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            Ok(Boxed::new(socks.map_err(BoxError::from)))
        }
        _ => {
            Err("only http:// and socks5:// proxies are supported; change proxy-url or HTTPS_PROXY")
        }
    }
}

/// Only a proxy from the environment has exceptions, and this machine is always one of them.
fn choose(server: &Uri, proxy_url: Option<&str>) -> Result<Option<Intercept>, &'static str> {
    let variable = |name: &str| {
        let mut values = [name.to_uppercase(), name.into()].into_iter().flat_map(env::var);
        values.find(|value| !value.is_empty()).unwrap_or_default()
    };
    let (url, no_proxy) = match proxy_url {
        Some(url) => (url.into(), String::new()),
        None => (
            variable(&format!("{}_proxy", server.scheme_str().unwrap_or_default())),
            exceptions(&variable("no_proxy"), server) + ",localhost,127.0.0.0/8,::1",
        ),
    };
    // For Go, a password goes on to the last `@`.
    let url = url.replacen('@', "%40", url.matches('@').count().saturating_sub(1));
    let matcher = Matcher::builder().all(url).no(no_proxy);
    let unreadable = |_| "its proxy is no URL; correct proxy-url or HTTPS_PROXY";
    Ok(matcher.build_strict().map_err(unreadable)?.intercept(server))
}

/// Go's list for the library, which knows no ports or `*.`, and lets `.host` cover the host itself.
fn exceptions(no_proxy: &str, server: &Uri) -> String {
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let dotted = format!(".{}", server.host().unwrap_or_default());
    let entries = no_proxy.split(',').map(str::trim).map(|entry| {
        let entry = entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['[', ']']);
        entry.strip_prefix('*').filter(|domain| domain.starts_with('.')).unwrap_or(entry)
    });
    Vec::from_iter(entries.filter(|entry| !entry.eq_ignore_ascii_case(&dotted))).join(",")
}

/// A silent name server costs 5 s, which is all that a renewal of the lease has. A slow lookup
/// therefore finishes by itself, and its answer serves the next one.
async fn resolve(name: Name) -> io::Result<std::vec::IntoIter<SocketAddr>> {
    static LAST: Mutex<Option<(Name, Vec<SocketAddr>)>> = Mutex::new(None);
    let known =
        LAST.lock().clone().filter(|(last, _)| *last == name).map(|(_, addresses)| addresses);
    let lookup = tokio::spawn(async move {
        let addresses = Vec::from_iter(lookup_host((name.as_str(), 0)).await?);
        *LAST.lock() = Some((name, addresses.clone()));
        io::Result::Ok(addresses)
    });
    tokio::select! {
        found = lookup => Ok(found??.into_iter()),
        () = tokio::time::sleep(LOOKUP_PATIENCE), if known.is_some() => Ok(known.unwrap_or_default().into_iter()),
    }
}
