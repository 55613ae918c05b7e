//! A TLS proxy between a controller and the real API server that holds, fails and drops requests.
//!
//! Faults follow from the requests that it observes, so the product needs no test hooks.

mod rules;

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use bytes::Bytes;
use futures::stream;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use rules::Shared;
pub use rules::{Call, Fault, Rule};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime, sync::watch};
use tokio_rustls::TlsAcceptor;

use crate::{
    ControlPlane,
    objects::{items, text},
    pki::Identity,
    process::free_port,
};

pub(crate) type Failure = Box<dyn Error + Send + Sync>;
type Reply = Response<UnsyncBoxBody<Bytes, Failure>>;

pub struct Proxy {
    pub port: u16,
    state: Arc<State>,
    _runtime: Runtime,
}

struct State {
    ca: reqwest::Certificate,
    upstream_port: u16,
    tls: Mutex<TlsAcceptor>,
    connections: AtomicUsize,
    rules: watch::Sender<Vec<Arc<Shared>>>,
    black_holes: watch::Sender<()>,
}

impl Proxy {
    pub fn start(plane: &ControlPlane) -> Self {
        let ca = reqwest::Certificate::from_pem(plane.authority.pem().as_bytes())
            .expect("a certificate");

        let state = Arc::new(State {
            ca,
            upstream_port: plane.port,
            tls: Mutex::new(acceptor(&plane.authority.issue("proxy")).expect("a TLS identity")),
            connections: AtomicUsize::new(0),
            rules: watch::Sender::default(),
            black_holes: watch::Sender::default(),
        });
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let (runtime, port) = (runtime.expect("a runtime"), free_port());
        let listener =
            runtime.block_on(TcpListener::bind(("127.0.0.1", port))).expect("a free port");
        runtime.spawn(accept(listener, state.clone()));
        Self { port, state, _runtime: runtime }
    }

    /// Of the rules that match a request, the oldest applies.
    pub fn on(
        &self,
        matches: impl Fn(&Call) -> bool + Send + Sync + 'static,
        fault: Fault,
    ) -> Rule {
        let active = watch::Sender::new(true);
        let rule = Arc::new(Shared {
            matches: Box::new(matches),
            fault,
            hits: AtomicUsize::new(0),
            active,
        });
        self.state.rules.send_modify(|rules| {
            rules.retain(|rule| *rule.active.borrow());
            rules.push(rule.clone());
        });
        Rule(rule)
    }

    pub fn each(&self, verb: &'static str, resource: &'static str, fault: Fault) -> Rule {
        self.on(move |call| call.is(verb, resource), fault)
    }

    /// Applies to the `nth` matching request alone, counting from 1.
    pub fn nth(
        &self,
        nth: usize,
        matches: impl Fn(&Call) -> bool + Send + Sync + 'static,
        fault: Fault,
    ) -> Rule {
        let seen = AtomicUsize::new(0);
        self.on(move |call| matches(call) && seen.fetch_add(1, Ordering::Relaxed) + 1 == nth, fault)
    }

    /// Shows new connections another certificate.
    pub fn present(&self, identity: &Identity) {
        *self.state.tls.lock() = acceptor(identity).expect("a TLS identity");
    }

    /// How many have been opened so far.
    pub fn connections(&self) -> usize {
        self.state.connections.load(Ordering::Relaxed)
    }

    /// Leaves the open connections open, but never reads or writes them again. New ones work.
    pub fn black_hole_connections(&self) {
        self.state.black_holes.send_replace(());
    }
}

pub(crate) fn acceptor(identity: &Identity) -> Result<TlsAcceptor, Failure> {
    let mut tls = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()?
    .with_no_client_auth()
    .with_single_cert(
        vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?],
        PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?,
    )?;
    tls.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(tls).into())
}

async fn accept(listener: TcpListener, state: Arc<State>) {
    while let Ok((stream, _)) = listener.accept().await {
        let (tls, state, mut black_hole) =
            (state.tls.lock().clone(), state.clone(), state.black_holes.subscribe());
        let connection = state.connections.fetch_add(1, Ordering::Relaxed);
        tokio::spawn(async move {
            let serve = async {
                stream.set_nodelay(true)?;
                let stream = TokioIo::new(tls.accept(stream).await?);
                // One for each connection: a black-holed one would use up a shared flow-control window.
                let upstream = reqwest::Client::builder()
                    .tls_certs_only([state.ca.clone()])
                    .no_proxy()
                    .build()?;
                let service = service_fn(move |request| {
                    state.clone().answer(upstream.clone(), connection, request)
                });
                Ok::<_, Failure>(
                    http2::Builder::new(TokioExecutor::new())
                        .serve_connection(stream, service)
                        .await?,
                )
            };
            let mut serve = std::pin::pin!(serve);
            tokio::select! {
                _ = &mut serve => {}
                _ = black_hole.changed() => std::future::pending().await,
            }
        });
    }
}

impl State {
    fn rule(&self, call: &Call, wanted: impl Fn(&Fault) -> bool) -> Option<Arc<Shared>> {
        let applies = |rule: &&Arc<Shared>| {
            wanted(&rule.fault) && *rule.active.borrow() && (rule.matches)(call)
        };
        self.rules.borrow().iter().find(applies).cloned()
    }

    async fn answer(
        self: Arc<Self>,
        upstream: reqwest::Client,
        connection: usize,
        request: Request<Incoming>,
    ) -> Result<Reply, Failure> {
        let call = Call::of(request.method().as_str(), request.uri(), connection);
        let (head, body) = request.into_parts();
        let diversion = self.rule(&call, |fault| matches!(fault, Fault::Divert(_)));
        let port = match diversion.as_deref().inspect(|rule| rule.hit()) {
            Some(Shared { fault: Fault::Divert(port), .. }) => *port,
            _ => self.upstream_port,
        };
        let url =
            format!("https://127.0.0.1:{port}{}", head.uri.path_and_query().ok_or("no path")?);
        if head.headers.values().any(|value| value.as_bytes().ends_with(b"protobuf"))
            && self.rule(&call, |fault| matches!(fault, Fault::JsonOnly)).is_some()
        {
            return canned(406, b"only JSON");
        }
        let body = body.collect().await?.to_bytes();
        let forward = upstream.request(head.method, url).headers(head.headers).body(body);

        let Some(rule) = self.rule(&call, |fault| {
            !matches!(fault, Fault::Lag | Fault::Evict | Fault::Divert(_) | Fault::JsonOnly)
        }) else {
            return Ok(self.relay(call, forward.send().await?));
        };
        if !matches!(rule.fault, Fault::HoldReply | Fault::LoseReply) {
            rule.hit();
        }
        match &rule.fault {
            Fault::Reply(code, body) => return canned(*code, body.as_bytes()),
            Fault::Replay(reply) if call.streams_list => {
                return canned(200, as_events(reply).as_bytes());
            }
            Fault::Replay(reply) => return canned(200, reply.to_string().as_bytes()),
            Fault::Gap => {
                rule.lifted().await;
                return canned(410, br#"{"kind":"Status","reason":"Expired","code":410}"#);
            }
            Fault::Hold => rule.lifted().await,
            _ => {}
        }
        let reply = forward.send().await?;
        if matches!(rule.fault, Fault::HoldReply | Fault::LoseReply) {
            rule.hit();
        }
        match rule.fault {
            Fault::LoseReply => return Err("the reply was lost".into()),
            Fault::HoldReply => rule.lifted().await,
            _ => {}
        }
        Ok(self.relay(call, reply))
    }

    fn relay(self: Arc<Self>, call: Call, reply: reqwest::Response) -> Reply {
        let (head, body) = Response::<reqwest::Body>::from(reply).into_parts();
        let frames = stream::unfold(Some((self, call, body)), async |open| {
            let (state, call, mut body) = open?;
            let next = async {
                let frame = body.frame().await?;
                while let Some(lag) = state.rule(&call, |fault| matches!(fault, Fault::Lag)) {
                    lag.hit();
                    lag.lifted().await;
                }
                Some(frame.map_err(Failure::from))
            };
            let frame = tokio::select! {
                biased;
                () = state.gap_begins(&call) => None,
                frame = next => frame,
            }?;
            let data = frame.as_ref().ok().and_then(|frame| frame.data_ref());
            let eviction = state
                .rule(&call, |fault| matches!(fault, Fault::Evict))
                .filter(|_| data.is_some_and(|data| data.ends_with(b"\n")))
                .inspect(|rule| rule.hit());
            Some((frame, eviction.is_none().then_some((state, call, body))))
        });
        Response::from_parts(head, StreamBody::new(frames).boxed_unsync())
    }

    async fn gap_begins(&self, call: &Call) {
        let mut changes = self.rules.subscribe();
        while self.rule(call, |fault| matches!(fault, Fault::Gap)).is_none() {
            let _ = changes.changed().await;
        }
    }
}

/// A list, as a streaming list.
fn as_events(list: &Value) -> String {
    let kind = text(&list["kind"]).trim_end_matches("List");
    let end = json!({ "resourceVersion": list["metadata"]["resourceVersion"], "annotations": { "k8s.io/initial-events-end": "true" } });
    let end = json!({ "type": "BOOKMARK", "object": { "apiVersion": "v1", "kind": kind, "metadata": end } });
    let added = items(&list["items"]).iter().map(|item| json!({ "type": "ADDED", "object": item }));
    added.chain([end]).map(|event| format!("{event}\n")).collect()
}

fn canned(code: u16, body: &[u8]) -> Result<Reply, Failure> {
    let body = Full::from(body.to_owned()).map_err(Failure::from).boxed_unsync();
    let reply = Response::builder().status(code);
    Ok(if code == 429 { reply.header("retry-after", "1") } else { reply }.body(body)?)
}
