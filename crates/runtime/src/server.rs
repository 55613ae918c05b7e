//! The plain HTTP listener for metrics and health.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::TcpListener,
    task::{AbortHandle, spawn},
    time::{sleep, timeout},
};

use crate::{Checks, metrics};

const MOST_CONNECTIONS: usize = 128;
const LARGEST_REQUEST: usize = 16 * 1024;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Health {
    pub live: Checks,
    pub ready: Checks,
}

/// Answers one request on each connection.
pub async fn serve(listener: TcpListener, health: Health) -> ! {
    let health = Arc::new(health);
    let mut connections: Vec<AbortHandle> = Vec::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        // The oldest makes room, so that idle clients cannot lock the kubelet's probes out.
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MOST_CONNECTIONS {
            connections.remove(0).abort();
        }
        let health = health.clone();
        let service =
            service_fn(move |request| std::future::ready(Ok::<_, !>(respond(&request, &health))));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(LARGEST_REQUEST)
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        connections.push(spawn(timeout(CONNECTION_TIMEOUT, connection)).abort_handle());
    }
}

fn respond(request: &Request<Incoming>, health: &Health) -> Response<String> {
    let query = request.uri().query().unwrap_or_default();
    let outcome = |result: Result<String, String>| match result {
        Ok(body) => (StatusCode::OK, body),
        Err(body) => (StatusCode::INTERNAL_SERVER_ERROR, body),
    };
    let (status, body) = match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            (StatusCode::METHOD_NOT_ALLOWED, "only GET is served\n".into())
        }
        "/metrics" => outcome(metrics::render().map_err(|error| error.to_string())),
        path @ ("/healthz" | "/livez") => outcome(health.live.report(&path[1..], query)),
        "/readyz" => outcome(health.ready.report("readyz", query)),
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz, /livez or /readyz\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let text = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(header::CONTENT_TYPE, text);
    response
}
