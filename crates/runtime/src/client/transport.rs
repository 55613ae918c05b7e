//! kube's TLS and authentication over HTTP/2 with pings. kube's own transport is HTTP/1.1, and takes
//! five minutes to notice a dead connection.

use std::{future::poll_fn, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header::USER_AGENT};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        self,
        connect::{Connection as _, capture_connection},
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Config, client::ConfigExt};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tower::{BoxError, ServiceBuilder, ServiceExt, timeout::Timeout, util::BoxCloneSyncService};

use super::proxy;
use crate::{Connection, ConnectionError, Error, Link, connection::Credentials};

/// It also names the field manager of our writes.
const AGENT: &str = concat!("sa-controller-manager/", env!("CARGO_PKG_VERSION"));
/// Covers a silent name server, and the TLS handshake.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// Together these find a black-holed connection well inside a lease's renew deadline.
pub(super) const PING_AFTER: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(4);
/// Bounds how much of a watch can be buffered ahead of the decoder.
const STREAM_WINDOW: u32 = 512 * 1024;

/// Asked until the request that carries it has a connection to leave on.
pub(super) type LastCheck = Arc<dyn Fn() -> Result<(), Error> + Send + Sync>;
type Service = BoxCloneSyncService<Request<Full<Bytes>>, Response<Incoming>, BoxError>;

pub(super) struct Transport {
    connection: Connection,
    link: Link,
    pool: tokio::sync::Mutex<Pool>,
}

/// The open connections, and what they were made with.
struct Pool {
    service: Service,
    credentials: Arc<Credentials>,
    reconnects: u64,
}

impl Transport {
    pub fn new(connection: &Connection, link: &Link) -> Result<Self, ConnectionError> {
        let pool = Pool::new(connection, link)?.into();
        Ok(Self { connection: connection.clone(), link: link.clone(), pool })
    }

    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Incoming>, BoxError> {
        let mut pool = self.pool.lock().await;
        if pool.credentials.have_expired() || pool.reconnects != self.link.reconnects() {
            let (connection, link) = (self.connection.clone(), self.link.clone());
            let renewed =
                tokio::task::spawn_blocking(move || Pool::new(&connection, &link)).await?;
            *pool = renewed.map_err(|error| Error::Other(error.to_string()))?;
        }
        let (service, credentials, reset) =
            (pool.service.clone(), pool.credentials.clone(), self.link.next_reset());
        drop(pool);
        let reply = tokio::select! {
            reply = service.oneshot(request.map(Full::new)) => reply?,
            () = reset => return Err("the connection was given up".into()),
        };
        if reply.status() == StatusCode::UNAUTHORIZED {
            credentials.note_rejection();
        }
        Ok(reply)
    }
}

impl Pool {
    fn new(connection: &Connection, link: &Link) -> Result<Self, ConnectionError> {
        let (reconnects, credentials) = (link.reconnects(), connection.credentials()?);
        let service = service(connection, &credentials, link.clone());
        let service = service.map_err(|problem| connection.error(problem))?;
        Ok(Self { service, credentials, reconnects })
    }
}

fn service(
    connection: &Connection,
    credentials: &Credentials,
    link: Link,
) -> Result<Service, String> {
    let mut config = connection.config.clone();
    config.auth_info.token = credentials.token.as_deref().map(Into::into);
    config.headers.push((USER_AGENT, HeaderValue::from_static(AGENT)));

    let mut tls =
        HttpsConnectorBuilder::new().with_tls_config(tls(&config, credentials)?).https_or_http();
    if let Some(name) = config.tls_server_name.clone().filter(|name| !name.is_empty()) {
        let name =
            name.try_into().map_err(|_| "its tls-server-name is no host name; correct it")?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let tcp = proxy::connector(&config.cluster_url, connection.proxy_url.as_deref())?;
    let connector = tls.enable_all_versions().wrap_connector(tcp).map_response(move |stream| {
        // HTTP/1.1 opens connections as a matter of course.
        if stream.connected().is_negotiated_h2() {
            link.note_connection();
        }
        stream
    });
    let http = legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_keep_alive_interval(PING_AFTER)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .http2_initial_stream_window_size(STREAM_WINDOW)
        .build(Timeout::new(connector, CONNECT_TIMEOUT).map_future(Box::pin));

    let check_and_send = move |mut request: Request<Full<Bytes>>| {
        let check = request.extensions_mut().remove::<LastCheck>();
        let (connection, reply) = (capture_connection(&mut request), http.request(request));
        async move {
            let mut reply = pin!(reply);
            poll_fn(|context| {
                let is_waiting = connection.connection_metadata().is_none();
                check.iter().filter(|_| is_waiting).try_for_each(|check| check())?;
                reply.as_mut().poll(context).map_err(BoxError::from)
            })
            .await
        }
    };
    let auth = config.auth_layer().map_err(|_| "its user is unusable; correct it")?;
    let headers = config
        .extra_headers_layer()
        .map_err(|_| "the identity to impersonate is not valid header text; correct it")?;
    let layers =
        ServiceBuilder::new().layer(config.base_uri_layer()).option_layer(auth).layer(headers);
    Ok(BoxCloneSyncService::new(layers.service_fn(check_and_send)))
}

fn tls(config: &Config, credentials: &Credentials) -> Result<rustls::ClientConfig, &'static str> {
    let unusable = |_| "its CA is unusable; give certificates, as PEM";
    let mut tls = config.rustls_client_config().map_err(unusable)?;
    let Some((certificate, key)) = &credentials.identity else { return Ok(tls) };
    // rustls' usual way in refuses X.509 v1, only because it cannot match such a certificate to its key.
    let identity = || {
        let chain: Result<_, _> = CertificateDer::pem_slice_iter(certificate).collect();
        let key = PrivateKeyDer::from_pem_slice(key).ok()?;
        let key = tls.crypto_provider().key_provider.load_private_key(key).ok()?;
        let identity = CertifiedKey::new(chain.ok()?, key);
        matches!(identity.keys_match(), Ok(()) | Err(rustls::Error::InvalidCertificate(_)))
            .then_some(identity)
    };
    let identity = identity().ok_or(
        "its client certificate or key is unusable; give a certificate and its own key, as PEM",
    )?;
    tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    Ok(tls)
}
