//! A blocking client for the API server, on plain JSON.

mod load;

use std::{
    io::{BufRead, BufReader},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

pub use load::Load;
use reqwest::{
    Certificate, Method,
    blocking::{Client, ClientBuilder, RequestBuilder, Response},
};
use serde_json::{Value, json};

use crate::{control_plane::ISSUER, wait, wire};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const METADATA_ONLY: &str =
    "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// An API version and a plural.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub &'static str, pub &'static str);

pub const NAMESPACES: Kind = Kind("v1", "namespaces");
pub const ACCOUNTS: Kind = Kind("v1", "serviceaccounts");
pub const SECRETS: Kind = Kind("v1", "secrets");
pub const CONFIG_MAPS: Kind = Kind("v1", "configmaps");
pub const PODS: Kind = Kind("v1", "pods");
pub const EVENTS: Kind = Kind("events.k8s.io/v1", "events");
pub const ROLES: Kind = Kind("rbac.authorization.k8s.io/v1", "roles");
pub const ROLE_BINDINGS: Kind = Kind(ROLES.0, "rolebindings");
pub const CLUSTER_ROLES: Kind = Kind(ROLES.0, "clusterroles");
pub const CLUSTER_ROLE_BINDINGS: Kind = Kind(ROLES.0, "clusterrolebindings");
pub const LEASES: Kind = Kind("coordination.k8s.io/v1", "leases");

impl Kind {
    /// An empty namespace or name leaves that part out.
    pub fn path(self, namespace: &str, name: &str) -> String {
        let Self(version, plural) = self;
        let root = if version == "v1" { "api" } else { "apis" };
        let scope =
            if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        format!("/{root}/{version}{scope}/{plural}/{name}").trim_end_matches('/').to_owned()
    }
}

#[derive(Clone)]
pub struct Api {
    http: Client,
    ca: Certificate,
    server: String,
    token: String,
    sent: Arc<AtomicUsize>,
}

impl Api {
    pub fn new(server: &str, ca: &str, token: &str) -> Self {
        let ca = Certificate::from_pem(ca.as_bytes()).expect("a PEM certificate");
        let http = ClientBuilder::from(trusting(&ca)).timeout(None);
        Self {
            http: http.build().expect("an HTTP client"),
            ca,
            server: server.into(),
            token: token.into(),
            sent: Arc::default(),
        }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    pub fn requests_sent(&self) -> usize {
        self.sent.load(Ordering::Relaxed)
    }

    pub fn send(&self, method: &str, path: &str, body: &Value) -> reqwest::Result<Response> {
        self.prepare(method, path, body).send()
    }

    fn prepare(&self, method: &str, path: &str, body: &Value) -> RequestBuilder {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.prepare_bytes(method, path, body.into())
    }

    fn prepare_bytes(&self, method: &str, path: &str, body: Vec<u8>) -> RequestBuilder {
        let verb = Method::from_bytes(method.as_bytes()).expect("an HTTP method");
        let request = self.http.request(verb, self.url_of_request(path)).bearer_auth(&self.token);
        request.header("content-type", content_type(method, &body)).body(body)
    }

    /// Counts the request too.
    fn url_of_request(&self, path: &str) -> String {
        self.sent.fetch_add(1, Ordering::Relaxed);
        format!("{}{path}", self.server)
    }

    /// The status code and body. The code is 0 if there was no reply.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        match self.send(method, path, body) {
            Ok(reply) => (reply.status().as_u16(), reply.json().unwrap_or_default()),
            Err(error) => (0, error.to_string().into()),
        }
    }

    #[track_caller]
    pub fn must(&self, method: &str, path: &str, body: &Value) -> Value {
        let (code, reply) = self.request(method, path, body);
        assert!((200..300).contains(&code), "{method} {path}: {code} {reply}");
        reply
    }

    /// The reply as protobuf.
    #[track_caller]
    pub fn protobuf(&self, method: &str, path: &str, body: &Value) -> Vec<u8> {
        protobuf_reply(self.prepare(method, path, body))
    }

    /// Writes back what `protobuf` returned. Unlike JSON, it can hold text that is not UTF-8.
    #[track_caller]
    pub fn put_protobuf(&self, path: &str, object: Vec<u8>) {
        protobuf_reply(self.prepare_bytes("PUT", path, object));
    }

    #[track_caller]
    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Value> {
        let (code, reply) = self.request("GET", &kind.path(namespace, name), &Value::Null);
        assert!(matches!(code, 200 | 404), "GET {kind:?} {namespace}/{name}: {code} {reply}");
        (code == 200).then_some(reply)
    }

    #[track_caller]
    pub fn list(&self, kind: Kind, namespace: &str, query: &str) -> Vec<Value> {
        let mut list =
            self.must("GET", &format!("{}?{query}", kind.path(namespace, "")), &Value::Null);
        serde_json::from_value(list["items"].take()).unwrap_or_default()
    }

    #[track_caller]
    pub fn create(&self, kind: Kind, namespace: &str, object: &Value) -> Value {
        self.must("POST", &kind.path(namespace, ""), object)
    }

    #[track_caller]
    pub fn patch(&self, kind: Kind, namespace: &str, name: &str, patch: &Value) -> Value {
        self.must("PATCH", &kind.path(namespace, name), patch)
    }

    #[track_caller]
    pub fn delete(&self, kind: Kind, namespace: &str, name: &str) {
        self.must("DELETE", &kind.path(namespace, name), &Value::Null);
    }

    /// Waits for the object to exist and satisfy `condition`.
    #[track_caller]
    pub fn wait_for(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Value {
        let what = format!("{} {namespace}/{name} to reach a state", kind.1);
        wait::until_some(&what, || self.get(kind, namespace, name).filter(&condition))
    }

    #[track_caller]
    pub fn wait_until_gone(&self, kind: Kind, namespace: &str, name: &str) {
        wait::until(&format!("{} {namespace}/{name} to go", kind.1), || {
            self.get(kind, namespace, name).is_none()
        });
    }

    /// Waits for a token Secret to be filled, and returns its token.
    #[track_caller]
    pub fn token(&self, namespace: &str, secret: &str) -> String {
        let token = |secret: &Value| crate::objects::data(secret, "token");
        token(&self.wait_for(SECRETS, namespace, secret, |secret| !token(secret).is_empty()))
    }

    /// Waits for a token Secret to hold a short-lived token other than `earlier`.
    #[track_caller]
    pub fn renewed_token(&self, namespace: &str, secret: &str, earlier: &str) -> String {
        wait::until_some(&format!("{secret} to get a new short-lived token"), || {
            Some(self.token(namespace, secret))
                .filter(|token| token != earlier && crate::objects::life(token).is_some())
        })
    }

    /// Who the API server takes the token for, if anyone. This counts as a use of the token.
    #[track_caller]
    pub fn identity(&self, token: &str) -> Option<String> {
        // A second audience, new each time, gets past the server's cache of successful logins.
        let audiences = [ISSUER.to_owned(), fastrand::u64(..).to_string()];
        let review = json!({ "spec": { "token": token, "audiences": audiences } });
        let reply = self.create(Kind("authentication.k8s.io/v1", "tokenreviews"), "", &review);
        reply["status"]["user"]["username"].as_str().map(str::to_owned)
    }

    /// The API server compares a legacy token with its own cache of the Secret, which can lag a
    /// moment behind the fill.
    #[track_caller]
    pub fn wait_until_accepted(&self, token: &str) {
        wait::until("the token to be accepted", || self.identity(token).is_some());
    }

    /// A short-lived token from the TokenRequest API.
    #[track_caller]
    pub fn request_token(&self, namespace: &str, account: &str, spec: &Value) -> String {
        let reply = self.must(
            "POST",
            &(ACCOUNTS.path(namespace, account) + "/token"),
            &json!({ "spec": spec }),
        );
        reply["status"]["token"].as_str().expect("a token").into()
    }

    /// Watch events from now on, until the server ends the watch.
    pub fn watch(
        &self,
        kind: Kind,
        namespace: &str,
        query: &str,
    ) -> impl Iterator<Item = Value> + use<> {
        self.watch_lines(kind, namespace, query).map_while(|line| serde_json::from_str(&line).ok())
    }

    /// The same, undecoded.
    pub fn watch_lines(
        &self,
        kind: Kind,
        namespace: &str,
        query: &str,
    ) -> impl Iterator<Item = String> + use<> {
        let request = self.watch_request(kind, namespace, query, &self.cached_version(kind));
        BufReader::new(request.send().expect("a watch")).lines().map_while(Result::ok)
    }

    /// The same across the cluster and from `version`, as protobuf and with metadata alone.
    pub fn watch_metadata(&self, kind: Kind, query: &str, version: &str) -> Response {
        let request = self.watch_request(kind, "", &format!("{query}&timeoutSeconds=300"), version);
        request.header("accept", METADATA_ONLY).send().expect("a watch")
    }

    /// The resourceVersion of the server's cache of a kind, once that is filled.
    pub fn cached_version(&self, kind: Kind) -> String {
        let nothing =
            format!("{}?resourceVersion=0&fieldSelector=metadata.name%3D-", kind.path("", ""));
        wait::until_some("the server's cache", || {
            self.request("GET", &nothing, &Value::Null).1["metadata"]["resourceVersion"]
                .as_str()
                .map(Into::into)
        })
    }

    fn watch_request(
        &self,
        kind: Kind,
        namespace: &str,
        query: &str,
        version: &str,
    ) -> RequestBuilder {
        let path =
            format!("{}?watch=true&resourceVersion={version}&{query}", kind.path(namespace, ""));
        self.prepare("GET", &path, &Value::Null)
    }
}

fn trusting(ca: &Certificate) -> reqwest::ClientBuilder {
    let http = reqwest::Client::builder().tls_certs_only([ca.clone()]);
    http.no_proxy().http1_only().user_agent("testkit")
}

#[track_caller]
fn protobuf_reply(request: RequestBuilder) -> Vec<u8> {
    let reply = request.header("accept", PROTOBUF).send().and_then(Response::error_for_status);
    reply.and_then(Response::bytes).expect("a successful reply").into()
}

fn content_type(method: &str, body: &[u8]) -> &'static str {
    match method {
        "PATCH" => "application/merge-patch+json",
        _ if wire::is_protobuf(body) => PROTOBUF,
        _ => "application/json",
    }
}
