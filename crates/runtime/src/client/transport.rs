//! The HTTP stack under the client: kube's TLS and authentication over HTTP/2 with pings.
//!
//! kube's own stack retries writes for minutes, which outlives a lease, and takes five minutes to
//! notice a dead connection.

use std::{future::poll_fn, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{
    client::legacy::{
        self,
        connect::{Connect, Connection as _, HttpConnector, capture_connection, proxy::Tunnel},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::{Config, client::ConfigExt};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceBuilder, ServiceExt, timeout::Timeout, util::BoxCloneSyncService};

use crate::{
    Error,
    connection::{Connection, ConnectionError},
    link::Link,
};

pub(super) type Transport = BoxCloneSyncService<Request<Full<Bytes>>, Response<Incoming>, BoxError>;

/// Asked until the request that carries it has a connection to leave on.
pub(super) type LastCheck = Arc<dyn Fn() -> Result<(), Error> + Send + Sync>;

/// Covers the TLS handshake too.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// Together these find a black-holed connection well inside a lease's renew deadline.
const PING_AFTER: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(4);
/// Bounds how much of a list can be buffered ahead of the decoder.
const STREAM_WINDOW: u32 = 512 * 1024;

pub(super) fn build(connection: &Connection, link: &Link) -> Result<Transport, ConnectionError> {
    stack(&connection.config, link)
        .map_err(|problem| ConnectionError { origin: connection.origin.clone(), problem })
}

fn stack(config: &Config, link: &Link) -> Result<Transport, String> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // For a server that speaks only HTTP/1.1, which has no pings.
    tcp.set_keepalive(Some(PING_AFTER));
    tcp.set_keepalive_interval(Some(PING_AFTER));
    tcp.set_keepalive_retries(Some(2));

    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config().map_err(explain)?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone().filter(|name| !name.is_empty()) {
        let name =
            name.try_into().map_err(|_| "its tls-server-name is no host name; correct it")?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let tls = tls.enable_all_versions();

    let opened = link.clone();
    // HTTP/1.1 opens connections as a matter of course.
    let note = move |stream: MaybeHttpsStream<TokioIo<TcpStream>>| {
        if stream.connected().is_negotiated_h2() {
            opened.note_connection();
        }
        stream
    };

    match &config.proxy_url {
        None => {
            let direct = tls.wrap_connector(tcp).map_response(note);
            layers(config, link, Timeout::new(direct, CONNECT_TIMEOUT).map_future(Box::pin))
        }
        Some(proxy) if proxy.scheme_str() == Some("http") => {
            let tunnel = tls.wrap_connector(Tunnel::new(proxy.clone(), tcp)).map_response(note);
            layers(config, link, Timeout::new(tunnel, CONNECT_TIMEOUT).map_future(Box::pin))
        }
        Some(_) => {
            Err("only an http:// proxy is supported; change proxy-url or HTTPS_PROXY".into())
        }
    }
}

fn layers(
    config: &Config,
    link: &Link,
    connector: impl Connect + Clone + Send + Sync + 'static,
) -> Result<Transport, String> {
    let new_pool = move || {
        legacy::Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_keep_alive_interval(PING_AFTER)
            .http2_keep_alive_timeout(PING_TIMEOUT)
            .http2_keep_alive_while_idle(true)
            .http2_initial_stream_window_size(STREAM_WINDOW)
            .build(connector.clone())
    };
    let (link, pool) = (link.clone(), Arc::new(Mutex::new((link.resets(), new_pool()))));
    let send = move |mut request: Request<Full<Bytes>>| {
        let mut pool = pool.lock();
        if pool.0 != link.resets() {
            *pool = (link.resets(), new_pool());
        }
        let check = request.extensions_mut().remove::<LastCheck>();
        let (connection, reset) = (capture_connection(&mut request), link.next_reset());
        let reply = pool.1.request(request);
        async move {
            let mut reply = pin!(reply);
            let checked = poll_fn(|context| {
                if let Some(check) = &check
                    && connection.connection_metadata().is_none()
                {
                    check()?;
                }
                reply.as_mut().poll(context).map_err(BoxError::from)
            });
            tokio::select! {
                reply = checked => reply,
                () = reset => Err("the connection was given up".into()),
            }
        }
    };
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(explain)?)
        .layer(config.extra_headers_layer().map_err(explain)?)
        .service_fn(send);
    Ok(BoxCloneSyncService::new(service))
}

/// The library's own messages can hold a plugin's output or a line of a key.
fn explain(error: kube::Error) -> String {
    match error {
        kube::Error::Auth(_) => {
            "its credential plugin failed; run `kubectl version` with it to see why"
        }
        kube::Error::HttpError(_) => {
            "the identity to impersonate is not valid header text; correct it"
        }
        _ => {
            "its CA, client certificate or client key is unusable; \
             give X.509 v3 certificates and the matching key, as PEM"
        }
    }
    .to_owned()
}
