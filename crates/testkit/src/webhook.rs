//! A real mutating admission webhook, for the namespaces that carry its label.

use std::sync::Arc;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime, sync::watch};

use crate::{
    ControlPlane, Kind,
    api::{CONFIG_MAPS, NAMESPACES},
    objects::{encode, labelled, merged, name, named, text},
    process::free_port,
    proxy::{Failure, acceptor},
    wait,
};

const CONFIGURATIONS: Kind =
    Kind("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations");

/// It sees only what the controllers write, and it lasts as long as the cluster.
pub struct Webhook<'a> {
    plane: &'a ControlPlane,
    state: Arc<State>,
    _runtime: Runtime,
}

struct State {
    /// From the object to a JSON patch.
    mutate: Box<dyn Fn(&Value) -> Value + Send + Sync>,
    hanging: watch::Sender<bool>,
    calls: watch::Sender<usize>,
}

impl<'a> Webhook<'a> {
    pub fn start(
        plane: &'a ControlPlane,
        mutate: impl Fn(&Value) -> Value + Send + Sync + 'static,
    ) -> Self {
        let state = Arc::new(State {
            mutate: Box::new(mutate),
            hanging: watch::Sender::new(false),
            calls: watch::Sender::new(0),
        });
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let (runtime, port) = (runtime.expect("a runtime"), free_port());
        let listener =
            runtime.block_on(TcpListener::bind(("127.0.0.1", port))).expect("a free port");
        let tls = acceptor(&plane.authority.issue("webhook")).expect("a TLS identity");
        // Kubernetes 1.29 calls webhooks over HTTP/1.1 alone.
        let mut config = rustls::ServerConfig::clone(tls.config());
        config.alpn_protocols.clear();
        let (tls, served) = (tokio_rustls::TlsAcceptor::from(Arc::new(config)), state.clone());
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (tls, state) = (tls.clone(), served.clone());
                tokio::spawn(async move {
                    let stream = TokioIo::new(tls.accept(stream).await?);
                    let service = service_fn(move |request| state.clone().review(request));
                    let served = http1::Builder::new().serve_connection(stream, service);
                    served.await.map_err(Failure::from)
                });
            }
        });
        let webhook = json!({
            "name": "test.example.com",
            "clientConfig": { "url": format!("https://127.0.0.1:{port}/"), "caBundle": encode(plane.authority.pem()) },
            "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets", "configmaps", "serviceaccounts"] }],
            "namespaceSelector": { "matchLabels": { "webhook": "on" } },
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
        });
        plane.api.create(
            CONFIGURATIONS,
            "",
            &merged(named("test"), json!({ "webhooks": [webhook] })),
        );
        let started = Self { plane, state, _runtime: runtime };
        let probe = CONFIG_MAPS.path(&started.namespace(), "") + "?dryRun=All";
        wait::until("the webhook to be called", || {
            plane.api.must("POST", &probe, &named("probe"))["metadata"]["labels"]["webhook"]
                == "seen"
        });
        started
    }

    /// Creates a namespace that it covers.
    pub fn namespace(&self) -> String {
        let namespace = merged(
            named(&format!("hooked-{}", fastrand::u32(..))),
            labelled(json!({ "webhook": "on" })),
        );
        name(&self.plane.api.create(NAMESPACES, "", &namespace)).into()
    }

    /// While this is set, it answers none of the controllers' writes.
    pub fn hang(&self, hanging: bool) {
        self.state.hanging.send_replace(hanging);
    }

    pub fn calls(&self) -> usize {
        *self.state.calls.borrow()
    }
}

impl State {
    async fn review(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<String>, !> {
        let body = request.collect().await.map_or_default(|body| body.to_bytes());
        let review: Value = serde_json::from_slice(&body).unwrap_or_default();
        let request = &review["request"];
        let patch = if request["dryRun"] == true {
            json!([{ "op": "add", "path": "/metadata/labels", "value": { "webhook": "seen" } }])
        } else if text(&request["userInfo"]["username"]).starts_with("system:serviceaccount:") {
            self.calls.send_modify(|calls| *calls += 1);
            let _ = self.hanging.subscribe().wait_for(|hanging| !hanging).await;
            (self.mutate)(&request["object"])
        } else {
            json!([])
        };
        let verdict = json!({ "uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": encode(patch.to_string()) });
        let reply = json!({ "apiVersion": review["apiVersion"], "kind": review["kind"], "response": verdict });
        let reply =
            Response::builder().header("content-type", "application/json").body(reply.to_string());
        Ok(reply.expect("a valid reply"))
    }
}
