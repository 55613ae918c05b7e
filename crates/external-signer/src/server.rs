//! Signs whatever an admitted peer sends, so admission is all of its security.

use std::{pin::pin, sync::Arc, time::Duration};

use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::graceful::GracefulShutdown,
};
use prost::Message;
use sa_runtime::{Throttle, metrics};
use tokio::{
    net::UnixStream,
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tonic::{Status, body::Body, server::Grpc};
use tonic_prost::ProstCodec;

use crate::{Keys, Listener, monitor, protocol::*};

/// Claims are about a kilobyte, and no HTTP server takes a token this large in a header.
const LARGEST_REQUEST: usize = 256 * 1024;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const SOCKET_CHECK: Duration = Duration::from_secs(1);
/// Whoever removed the socket file may be starting another signer, which needs the path free.
const CHECKS_BEFORE_LISTENING_AGAIN: u32 = 10;

sa_runtime::families! {
    REQUESTS: IntCounterVec("sa_controller_manager_signer_requests_total", ["method", "code"], "Calls to the signer, by method and gRPC status.");
    REFUSED: IntCounterVec("sa_controller_manager_signer_refused_connections_total", [], "Connections closed because their user is not admitted.");
}

pub struct Server {
    pub keys: watch::Receiver<Arc<Keys>>,
    pub max_token_expiration: Duration,
    /// Users admitted besides our own.
    pub allowed_uids: Vec<u32>,
    /// Set while the socket's path leads here.
    pub reachable: watch::Sender<bool>,
    /// Told of each signature that fails.
    pub failed: Notify,
}

impl Server {
    pub async fn serve(self, mut listener: Listener, stop: impl Future<Output = ()>) {
        let (server, connections) = (Arc::new(self), GracefulShutdown::new());
        let (mut stop, mut monitor) =
            (pin!(stop), pin!(monitor::run(server.keys.clone(), &server.failed)));
        loop {
            listener = tokio::select! {
                never = server.accept(&listener, &connections) => match never {},
                never = &mut monitor => match never {},
                replacement = server.guard(&listener) => replacement,
                () = &mut stop => break,
            };
        }
        drop(listener);
        let _ = timeout(DRAIN_TIMEOUT, connections.shutdown()).await;
    }

    /// Watches the socket file. Returns a new listener once the path has been unused for a while.
    async fn guard(&self, listener: &Listener) -> Listener {
        let mut lost_for = 0;
        loop {
            lost_for = if listener.is_reachable() { 0 } else { lost_for + 1 };
            self.reachable.send_replace(lost_for == 0);
            if lost_for == 1 {
                tracing::error!(
                    "the socket file was removed or replaced, so no new connection arrives"
                );
            } else if lost_for > CHECKS_BEFORE_LISTENING_AGAIN
                && let Ok(replacement) = listener.listen_again().await
            {
                tracing::info!("created the socket file again");
                return replacement;
            }
            sleep(SOCKET_CHECK).await;
        }
    }

    async fn accept(self: &Arc<Self>, listener: &Listener, connections: &GracefulShutdown) -> ! {
        let complaints = Throttle::new(Duration::from_secs(5), 5);
        let refused = REFUSED.with_label_values(metrics::PLAIN);
        loop {
            let Ok((stream, _)) = listener.socket.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            if let Err(uid) = self.admit(&stream) {
                refused.inc();
                if complaints.allows() {
                    tracing::warn!(
                        uid,
                        "refused a connection from another user; --allow-uid admits one"
                    );
                }
                continue;
            }
            let server = self.clone();
            let service = service_fn(move |request| server.clone().route(request));
            let connection = http2::Builder::new(TokioExecutor::new())
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(connections.watch(connection));
        }
    }

    /// An abstract socket has no file mode, so the kernel's word on the peer is what counts.
    fn admit(&self, stream: &UnixStream) -> Result<(), Option<u32>> {
        let uid = stream.peer_cred().map_err(|_| None)?.uid();
        let admitted =
            uid == rustix::process::geteuid().as_raw() || self.allowed_uids.contains(&uid);
        admitted.ok_or(Some(uid))
    }

    async fn route(
        self: Arc<Self>,
        request: http::Request<Incoming>,
    ) -> Result<http::Response<Body>, !> {
        let method = PACKAGES.iter().find_map(|package| {
            let path = request.uri().path().strip_prefix('/')?;
            path.strip_prefix(package)?.strip_prefix('.')?.strip_prefix(SERVICE)?.strip_prefix('/')
        });
        let (method, response) = match method {
            Some("Sign") => ("Sign", unary(request, |it: SignRequest| self.sign(it.claims)).await),
            Some("FetchKeys") => (
                "FetchKeys",
                unary(request, async |Empty {}| Ok(self.keys.borrow().published())).await,
            ),
            Some("Metadata") => {
                let max_token_expiration_seconds = self.max_token_expiration.as_secs() as i64;
                let reply = async |Empty {}| Ok(MetadataResponse { max_token_expiration_seconds });
                ("Metadata", unary(request, reply).await)
            }
            _ => ("unknown", Status::unimplemented("no such method").into_http()),
        };
        let code = Status::from_header_map(response.headers())
            .map_or(tonic::Code::Ok, |status| status.code());
        REQUESTS.with_label_values(&[method, &format!("{code:?}")]).inc();
        Ok(response)
    }

    async fn sign(&self, claims: String) -> Result<SignResponse, Status> {
        let is_base64url = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if claims.is_empty() || !claims.bytes().all(is_base64url) {
            return Err(Status::invalid_argument("claims must be one unpadded base64url segment"));
        }
        let key = self.keys.borrow().signing().clone();
        let signature = key.clone().sign(claims).await.map_err(|_| {
            self.failed.notify_one();
            // The API server hands this on to whoever asked for a token.
            Status::unavailable("the signing key cannot be reached; the signer's log has the cause")
        })?;
        Ok(SignResponse { header: key.header.clone(), signature })
    }
}

async fn unary<In, Out, Reply>(
    request: http::Request<Incoming>,
    handle: impl Fn(In) -> Reply,
) -> http::Response<Body>
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    Reply: Future<Output = Result<Out, Status>>,
{
    let service = tower::service_fn(|request: tonic::Request<In>| {
        futures::TryFutureExt::map_ok(handle(request.into_inner()), tonic::Response::new)
    });
    Grpc::new(ProstCodec::<Out, In>::default())
        .max_decoding_message_size(LARGEST_REQUEST)
        .unary(service, request)
        .await
}
