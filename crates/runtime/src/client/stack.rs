//! What happens to each request between `kube::Client` and the [transport](super::transport).
//!
//! kube's own stack retries writes for minutes, which outlives a lease, and buffers a page of any
//! size. Here only reads are retried, and no body is ever logged.

use std::{collections::HashMap, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use chrono::{DateTime, TimeDelta, Utc};
use http::{HeaderValue, Method, Response, header};
use http_body_util::{BodyExt, Full, Limited, combinators::UnsyncBoxBody};
use kube::core::Status;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tower::BoxError;

use super::{
    ClientOptions,
    transport::{LastCheck, Transport},
};
use crate::{Authority, Connection, ConnectionError, Error, Link, Throttle};

/// An admission webhook may take 30 s.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
/// The API server gives up on a list after a minute.
const LIST_TIMEOUT: Duration = Duration::from_secs(65);
/// The API server allows 100 streams on a connection. A request beyond those would wait inside the
/// HTTP library, after its lease check, and so would a watch that must be reopened.
const CALLS_AT_ONCE: usize = 90;
/// Objects in a list's first page. Later ones are sized in bytes.
pub const PAGE_SIZE: u32 = 100;
const USUAL_PAGE: usize = 384 * 1024;
/// A page that would be larger is asked for again, with fewer objects.
const LARGEST_PAGE: usize = 4 * 1024 * 1024;
/// etcd stores 1.5 MiB at most by default.
const LARGEST_OBJECT: usize = 32 * 1024 * 1024;
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(20))
    .with_max_delay(Duration::from_secs(1))
    .with_max_times(10);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(10);
/// A server can be sick for some requests alone, as when its KMS plugin is down. So while any fail,
/// another server is tried this often.
const RECONNECT_INTERVAL: Duration = Duration::from_secs(10);
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

crate::families! {
    REQUESTS: IntCounterVec("rest_client_requests_total", ["code", "method", "host"], "Requests to the API server, by status code, method and host.");
    LATENCY: HistogramVec("rest_client_request_duration_seconds", ["verb", "host"], "Seconds until the API server began to reply, by verb and host.",
        [0.005, 0.025, 0.1, 0.25, 0.5, 1., 2., 4., 8., 15., 30., 60.]);
}

pub type Request<B = kube::client::Body> = http::Request<B>;
pub type Reply = Response<UnsyncBoxBody<Bytes, Error>>;

#[derive(Clone)]
pub enum Role {
    Ordinary,
    /// Waits for no other request, and is not retried.
    Urgent,
    Writer(Authority),
}

pub struct Stack {
    pub link: Link,
    transport: Mutex<Arc<Transport>>,
    host: String,
    options: ClientOptions,
    calls: Semaphore,
    reconnects: Throttle,
    /// By plural: how many objects to ask for next, and how many bytes that list has had.
    pages: Mutex<HashMap<String, (usize, usize)>>,
    /// The last `Date` header, and when it arrived.
    server_clock: Mutex<Option<(DateTime<Utc>, Instant)>>,
}

/// One request, ready to be sent more than once.
#[derive(Clone)]
struct Call {
    request: Request<Bytes>,
    summary: String,
    /// As kube's `Api` names it: `get`, `list`, `watch` and so on.
    verb: &'static str,
}

impl Stack {
    pub fn new(connection: &Connection, options: ClientOptions) -> Result<Self, ConnectionError> {
        let link = Link::default();
        Ok(Self {
            transport: Mutex::new(Transport::new(connection, &link)?.into()),
            link,
            host: connection.host(),
            options,
            calls: Semaphore::new(CALLS_AT_ONCE),
            reconnects: Throttle::new(RECONNECT_INTERVAL, 1),
            pages: Mutex::default(),
            server_clock: Mutex::default(),
        })
    }

    pub fn reconnect(&self, connection: &Connection) -> Result<(), ConnectionError> {
        *self.transport.lock() = Transport::new(connection, &self.link)?.into();
        Ok(())
    }

    pub fn server_time(&self) -> Option<DateTime<Utc>> {
        // The header is rounded down to the second.
        self.server_clock.lock().map(|(date, at)| date + TimeDelta::seconds(1) + at.elapsed())
    }

    pub async fn send(self: Arc<Self>, role: Role, request: Request) -> Result<Reply, Error> {
        let (mut head, body) = request.into_parts();
        if let Role::Writer(authority) = role.clone() {
            let (link, decided_in) = (self.link.clone(), self.link.epoch());
            head.extensions.insert::<LastCheck>(Arc::new(move || match authority.is_held() {
                true => (link.epoch() == decided_in).ok_or(Error::Interrupted),
                false => Err(Error::NotLeader),
            }));
            if head.method == Method::PUT {
                head.headers.insert(header::ACCEPT, HeaderValue::from_static(METADATA_ONLY));
            }
        }
        let summary = format!("{} {}", head.method, head.uri.path());
        let verb = head.extensions.get().copied().unwrap_or_default();
        let request = Request::from_parts(head, body.collect_bytes().await?);
        let call = Call { request, summary, verb };
        if let Role::Urgent = role {
            return self.exchange(&call, LARGEST_OBJECT).await;
        }
        let mut pauses = RETRIES.build();
        loop {
            match self.attempt(&call).await {
                Err(error)
                    if self.may_retry(&call, &error)
                        && let Some(pause) = pauses.next() =>
                {
                    sleep(pause.max(error.retry_after().min(LONGEST_RETRY_AFTER))).await;
                }
                reply => return reply,
            }
        }
    }

    /// A list is always worth it, since one failed page costs all the pages before it.
    fn may_retry(&self, call: &Call, error: &Error) -> bool {
        let is_read = call.request.method() == Method::GET || call.summary.ends_with("reviews");
        let is_busy = matches!(error.code(), Some(429 | 500..));
        (is_read && matches!(error, Error::Dropped { .. }) && call.verb != "watch")
            || (is_read && is_busy && (self.options.patient || call.verb == "list"))
    }

    async fn attempt(&self, call: &Call) -> Result<Reply, Error> {
        // A watch that waited its turn to be reopened would cost a new list.
        if call.verb == "watch" {
            return self.exchange(call, LARGEST_OBJECT).await;
        }
        let _stream = self.calls.acquire().await;
        if let Some(rate_limit) = &self.options.rate_limit {
            rate_limit.wait().await;
        }
        match call.verb {
            "list" => self.page(call).await,
            _ => self.exchange(call, LARGEST_OBJECT).await,
        }
    }

    /// kube holds a page in memory whole, and tenants choose how large their objects are.
    async fn page(&self, call: &Call) -> Result<Reply, Error> {
        let plural = call.summary.rsplit('/').next().unwrap_or_default();
        let uri = call.request.uri().to_string();
        let so_far = self.pages.lock().get(plural).copied().filter(|_| uri.contains("continue="));
        let (mut size, read) = so_far.unwrap_or((PAGE_SIZE as usize, 0));
        loop {
            let mut call = call.clone();
            let uri = uri.replace(&format!("limit={PAGE_SIZE}"), &format!("limit={size}"));
            *call.request.uri_mut() = uri.parse().expect("only a number has changed");
            match self.exchange(&call, if size > 1 { LARGEST_PAGE } else { LARGEST_OBJECT }).await {
                Err(Error::TooLarge) if size > 1 => size = size.div_ceil(4),
                Err(error) => return Err(error),
                Ok(page) => {
                    let bytes = hyper::body::Body::size_hint(page.body()).lower() as usize;
                    // etcd counts the rest of a list for each page, so a long list gets larger ones.
                    let growth = read / if self.options.patient { 8 } else { 128 };
                    let next = size * (USUAL_PAGE + growth).min(LARGEST_PAGE / 2) / bytes.max(1);
                    self.pages
                        .lock()
                        .insert(plural.into(), (next.clamp(1, size * 2), read + bytes));
                    return Ok(page);
                }
            }
        }
    }

    /// Any reply but a watch's is read whole, so that the timeout and the retries cover it.
    async fn exchange(&self, call: &Call, largest: usize) -> Result<Reply, Error> {
        let is_list = matches!(call.verb, "list" | "watch");
        let limit =
            self.options.timeout.unwrap_or(if is_list { LIST_TIMEOUT } else { REQUEST_TIMEOUT });
        let reply = within(limit, &call.summary, self.read_reply(call, largest)).await;
        if reply.as_ref().is_err_and(Error::is_transient) && self.reconnects.allows() {
            self.link.reconnect();
        }
        reply
    }

    async fn read_reply(&self, call: &Call, largest: usize) -> Result<Reply, Error> {
        let (started, transport) = (Instant::now(), self.transport.lock().clone());
        let reply = transport.send(call.request.clone()).await;
        self.count(call, reply.as_ref().ok().map(Response::status), started);
        let failed = |error: BoxError| Error::of_transport(&call.summary, &*error);
        let (head, body) = reply.map_err(failed)?.into_parts();
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
        if let Some(Ok(date)) = header(header::DATE).map(DateTime::parse_from_rfc2822) {
            *self.server_clock.lock() = Some((date.to_utc(), Instant::now()));
        }
        if call.verb == "watch" && head.status.is_success() {
            let summary = call.summary.clone();
            return Ok(Reply::new(
                body.map_err(move |it| Error::of_transport(&summary, &it)).boxed_unsync(),
            ));
        }
        let body = Limited::new(body, largest).collect().await.map_err(failed)?.to_bytes();
        if head.status.is_success() {
            return Ok(Reply::new(Full::new(body).map_err(|never| match never {}).boxed_unsync()));
        }
        // A body that is no Status, as with a 429, becomes the message.
        let as_text = |_| Status::failure(String::from_utf8_lossy(&body).trim(), "");
        let status =
            serde_json::from_slice(&body).unwrap_or_else(as_text).with_code(head.status.into());
        let seconds = header(header::RETRY_AFTER).and_then(|text| text.parse().ok()).unwrap_or(0);
        Err(Error::refused(&call.summary, status.boxed(), Duration::from_secs(seconds)))
    }

    fn count(&self, call: &Call, status: Option<http::StatusCode>, started: Instant) {
        let code = status.as_ref().map_or("<error>", |status| status.as_str());
        let method = call.request.method().as_str();
        REQUESTS.with_label_values(&[code, method, &self.host]).inc();
        LATENCY.with_label_values(&[method, &self.host]).observe(started.elapsed().as_secs_f64());
        tracing::trace!(request = call.summary, code, "sent a request");
    }
}

pub async fn within<T>(
    limit: Duration,
    what: &str,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let cause = || format!("no reply within {limit:?}");
    timeout(limit, work)
        .await
        .map_err(|_| Error::Unreachable { request: what.into(), cause: cause() })?
}
