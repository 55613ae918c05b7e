//! Requests to the API server. Nothing is retried here, and no body is ever logged.

mod stream;
mod transport;

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use futures::{StreamExt, TryStreamExt, future::try_join};
pub use http::Method;
use http::{Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use parking_lot::Mutex;
use prometheus::{HistogramVec, IntCounterVec};
use serde::Serialize;
pub(crate) use stream::Stream;
use tokio::{
    sync::{Semaphore, SemaphorePermit, mpsc},
    time::{Instant, timeout},
};
use tower::ServiceExt;

use crate::{
    Collection, Draft, Error, Key, Resource, Status,
    connection::{Connection, ConnectionError},
    link::Link,
    metrics, protobuf,
    resource::escape,
    throttle::Throttle,
};

/// An admission webhook may take 30 s.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
/// The API server gives up on a list after a minute.
const LIST_TIMEOUT: Duration = Duration::from_secs(65);
const PAGE_SIZE: usize = 500;
/// The API server allows 100 streams on a connection. A request beyond those would wait inside the
/// HTTP library, after its lease check, and so would a watch that must be reopened.
const CALLS_AT_ONCE: usize = 90;
const JSON: &str = "application/json";
const METADATA_ONLY: &str = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,\
    application/vnd.kubernetes.protobuf";

static REQUESTS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Requests to the API server, by status code, method and host.";
    metrics::counters("rest_client_requests_total", help, &["code", "method", "host"])
});
static LATENCY: LazyLock<HistogramVec> = LazyLock::new(|| {
    let buckets = vec![0.005, 0.025, 0.1, 0.25, 0.5, 1., 2., 4., 8., 15., 30., 60.];
    let help = "Seconds until the API server began to reply, by verb and host.";
    metrics::histograms("rest_client_request_duration_seconds", help, &["verb", "host"], buckets)
});

pub struct Request {
    method: Method,
    path: String,
    body: Bytes,
    content_type: &'static str,
    accept: &'static str,
    last_check: Option<transport::LastCheck>,
}

impl Request {
    /// For a document that is no API object.
    pub fn get_json(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            body: Bytes::new(),
            content_type: JSON,
            accept: JSON,
            last_check: None,
        }
    }

    /// Sends JSON, and asks for it.
    pub fn json(method: Method, path: String, body: &impl Serialize) -> Result<Self, Error> {
        Ok(Self { method, body: serde_json::to_vec(body)?.into(), ..Self::get_json(path) })
    }

    pub fn create(resource: Resource, key: &Key, object: &Draft) -> Self {
        Self::write(Method::POST, resource.path(key.namespace()), resource, object)
    }

    /// The object's UID and resourceVersion are the preconditions.
    pub fn replace(resource: Resource, key: &Key, object: &Draft) -> Self {
        Self::write(Method::PUT, resource.object_path(key), resource, object)
    }

    fn write(method: Method, path: String, resource: Resource, object: &Draft) -> Self {
        let body = protobuf::wrap(resource, object.encode());
        Self { method, body, content_type: protobuf::MEDIA_TYPE, ..Self::read(path) }
    }

    fn read(path: String) -> Self {
        Self::get_json(path).accepting(protobuf::MEDIA_TYPE)
    }

    pub fn accepting(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    /// Asks for a reply without the object's data.
    pub fn metadata_only(self) -> Self {
        self.accepting(METADATA_ONLY)
    }

    /// The request leaves only if `check` passes at that very moment.
    pub fn only_if(self, check: impl Fn() -> Result<(), Error> + Send + Sync + 'static) -> Self {
        Self { last_check: Some(Arc::new(check)), ..self }
    }

    fn summary(&self) -> String {
        format!("{} {}", self.method, self.path.split('?').next().unwrap_or_default())
    }
}

#[derive(Clone)]
pub struct Client(Arc<Shared>, Option<Duration>);

struct Shared {
    transport: Mutex<transport::Transport>,
    link: Link,
    host: String,
    user_agent: &'static str,
    throttle: Option<Throttle>,
    calls: Semaphore,
    /// The last `Date` header, and when it arrived.
    server_clock: Mutex<Option<(DateTime<Utc>, Instant)>>,
    rejected: AtomicBool,
}

/// The right to send at once. Taking it first lets a writer check its lease last.
pub struct Turn<'a> {
    client: &'a Client,
    _stream: Option<SemaphorePermit<'a>>,
}

impl Client {
    /// Each client has a connection of its own. The user agent also names the field manager.
    pub fn new(
        connection: &Connection,
        user_agent: &'static str,
        throttle: Option<Throttle>,
    ) -> Result<Self, ConnectionError> {
        let link = Link::default();
        Ok(Self(
            Arc::new(Shared {
                transport: Mutex::new(transport::build(connection, &link)?),
                link,
                host: connection.host(),
                user_agent,
                throttle,
                calls: Semaphore::new(CALLS_AT_ONCE),
                server_clock: Mutex::default(),
                rejected: AtomicBool::default(),
            }),
            None,
        ))
    }

    /// Replaces the time that the server may take to answer.
    pub fn with_timeout(self, timeout: Option<Duration>) -> Self {
        Self(self.0, timeout)
    }

    /// Uses these credentials for every request from now on.
    pub fn reconnect(&self, connection: &Connection) -> Result<(), ConnectionError> {
        let transport = transport::build(connection, self.link())?;
        *self.0.transport.lock() = transport;
        Ok(())
    }

    pub fn link(&self) -> &Link {
        &self.0.link
    }

    /// Whether a request was answered with 401 since the last call.
    pub fn take_rejection(&self) -> bool {
        self.0.rejected.swap(false, Ordering::Relaxed)
    }

    /// The earlier of our clock and the API server's, so that ours alone cannot expire anything.
    pub fn now(&self) -> DateTime<Utc> {
        let local = Utc::now();
        // The header is rounded down to the second.
        let server =
            |(date, at): (DateTime<Utc>, Instant)| date + TimeDelta::seconds(1) + at.elapsed();
        self.0.server_clock.lock().map(server).map_or(local, |server| server.min(local))
    }

    pub async fn turn(&self) -> Turn<'_> {
        let stream = self.0.calls.acquire().await.ok();
        self.obey_rate_limit().await;
        Turn { client: self, _stream: stream }
    }

    async fn obey_rate_limit(&self) {
        if let Some(throttle) = &self.0.throttle {
            throttle.wait().await;
        }
    }

    pub async fn call(&self, request: Request) -> Result<Bytes, Error> {
        self.turn().await.call(request).await
    }

    /// A live read. `None` means that the API server itself said that there is no such object.
    pub async fn get(&self, resource: Resource, key: &Key) -> Result<Option<Bytes>, Error> {
        match self.call(Request::read(resource.object_path(key))).await {
            Err(error) if error.proves_absent(resource, key) => Ok(None),
            reply => protobuf::unwrap(reply?).map(Some),
        }
    }

    /// A live read of a collection, page by page.
    pub async fn list(
        &self,
        collection: &Collection,
        mut each: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let open = |from: &str| {
            self.stream(
                collection.path(&format!("limit={PAGE_SIZE}&continue={}", escape(from))),
                None,
            )
        };
        let mut page = Some(open("").await?);
        // A page names the next one before its items, so the server prepares that while we read these.
        while let Some(current) = page {
            let (found, mut next) = mpsc::unbounded_channel();
            let read =
                current.list(&mut each, move |meta| drop(found.send(meta.r#continue.clone())));
            let prefetch = async {
                match next.recv().await.filter(|from| !from.is_empty()) {
                    Some(from) => open(&from).await.map(Some),
                    None => Ok(None),
                }
            };
            (_, page) = try_join(read, prefetch).await?;
        }
        Ok(())
    }

    /// Opens a list, or a watch that may stay silent for `quiet`.
    pub(crate) async fn stream(
        &self,
        path: String,
        quiet: Option<Duration>,
    ) -> Result<Stream, Error> {
        self.obey_rate_limit().await;
        self.open(path, quiet).await
    }

    /// etcd's current revision, if it is a number. Like the Lease, this waits for no other request.
    pub(crate) async fn revision(&self, one_object: &Collection) -> Result<Option<u64>, Error> {
        let list = self.open(one_object.path("resourceVersion="), None).await?;
        Ok(list.list(&mut |_| Ok(()), |_| {}).await?.resource_version.parse().ok())
    }

    async fn open(&self, path: String, quiet: Option<Duration>) -> Result<Stream, Error> {
        let request = Request::read(path);
        let summary = request.summary();
        let patience = self.1.unwrap_or(LIST_TIMEOUT);
        let body = within(patience, &summary, self.send(request, &summary)).await?;
        let chunks =
            body.into_data_stream().map_err(move |error| Error::unreachable(&summary, &error));
        Ok(Stream::new(chunks.fuse().boxed(), quiet.unwrap_or_default() + patience))
    }

    async fn send(&self, request: Request, summary: &str) -> Result<Incoming, Error> {
        let Request { method, path, body, content_type, accept, last_check } = request;
        let mut request = http::Request::builder()
            .method(&method)
            .uri(path)
            .header(header::ACCEPT, accept)
            .header(header::CONTENT_TYPE, content_type)
            .header(header::USER_AGENT, self.0.user_agent)
            .body(Full::new(body))
            .map_err(|error| Error::unreachable(summary, &error))?;
        last_check.map(|check| request.extensions_mut().insert(check));
        let transport = self.0.transport.lock().clone();
        let started = Instant::now();
        let reply = transport.oneshot(request).await;

        let status = reply.as_ref().map(Response::status);
        let code = status.as_ref().map_or("<error>", |status| status.as_str());
        REQUESTS.with_label_values(&[code, method.as_str(), &self.0.host]).inc();
        LATENCY
            .with_label_values(&[method.as_str(), &self.0.host])
            .observe(started.elapsed().as_secs_f64());
        tracing::trace!(request = summary, code, "sent a request");

        let (head, body) =
            reply.map_err(|error| Error::unreachable(summary, &*error))?.into_parts();
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        if let Some(date) =
            header(header::DATE).and_then(|date| DateTime::parse_from_rfc2822(date).ok())
        {
            *self.0.server_clock.lock() = Some((date.to_utc(), Instant::now()));
        }
        if head.status.is_success() {
            return Ok(body);
        }
        let mut status = Box::new(Status::read(collect(body, summary).await?));
        status.code = head.status.as_u16();
        let seconds = header(header::RETRY_AFTER).and_then(|seconds| seconds.parse().ok());
        status.retry_after = Duration::from_secs(seconds.unwrap_or_default());
        self.0.rejected.fetch_or(status.code == 401, Ordering::Relaxed);
        Err(Error::Refused { request: summary.to_owned(), status })
    }
}

impl Turn<'_> {
    pub async fn call(self, request: Request) -> Result<Bytes, Error> {
        let summary = request.summary();
        let exchange =
            async { collect(self.client.send(request, &summary).await?, &summary).await };
        within(self.client.1.unwrap_or(REQUEST_TIMEOUT), &summary, exchange).await
    }
}

async fn collect(body: Incoming, summary: &str) -> Result<Bytes, Error> {
    let body = Limited::new(body, stream::LARGEST_VALUE).collect().await;
    Ok(body.map_err(|error| Error::unreachable(summary, &*error))?.to_bytes())
}

pub(crate) async fn within<T>(
    limit: Duration,
    what: &str,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(limit, work).await.map_err(|_| Error::Unreachable {
        request: what.to_owned(),
        cause: format!("no reply within {limit:?}"),
    })?
}
