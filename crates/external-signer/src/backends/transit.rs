//! A key in the transit engine of Vault or OpenBao.
//!
//! The token, the certificate and the CA are read again whenever a login or a connection fails, so each can be
//! replaced while the signer runs.

use std::{
    error::Error,
    iter,
    net::IpAddr,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD as BASE64, BASE64_URL_SAFE_NO_PAD as BASE64URL},
};
use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use sa_jwt::{CaBundle, PublicKey, key_file::Reference};
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore};

use super::{Attributes, Backend, read, read_secret};

const ATTRIBUTES: [&str; 8] = [
    "version",
    "token-file",
    "cert-file",
    "key-file",
    "ca-file",
    "auth-mount",
    "role",
    "namespace",
];
const FORM: &str = "write it as https://HOST:8200/v1/MOUNT/keys/NAME?token-file=PATH";
/// Each has a connection of its own, so one that hangs holds up no other.
const CALLS_AT_ONCE: usize = 32;
const BETWEEN_LOGINS: Duration = Duration::from_secs(30);
const LARGEST_REPLY: usize = 4 << 20;

pub(super) struct Transit {
    url: String,
    /// Up to and with `/v1`.
    server: String,
    mount: String,
    name: String,
    version: Option<u64>,
    attributes: Attributes,
    login: Login,
    session: Mutex<Option<Arc<Session>>>,
    calls: Semaphore,
}

enum Login {
    TokenFile(Box<Path>),
    Certificate { certificate: Box<Path>, key: Box<Path> },
}

struct Session {
    http: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    token: String,
    /// When it began, until a request succeeds with it.
    unproven_since: parking_lot::Mutex<Option<Instant>>,
}

struct Failure {
    message: String,
    /// A new login or connection may help.
    is_of_session: bool,
}

impl Transit {
    pub fn new(url: &str) -> Result<Self, String> {
        let uri: Uri = url.parse().map_err(|_| FORM)?;
        let (scheme, authority) = uri.scheme_str().zip(uri.authority()).ok_or(FORM)?;
        let host = authority.host().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if authority.as_str().contains('@') || url.contains('#') {
            return Err(FORM.into());
        } else if scheme != "https" && !(scheme == "http" && is_local) {
            return Err("a login would cross the network in the clear; use https".into());
        }
        let path = uri.path().strip_prefix("/v1/").and_then(|path| path.rsplit_once("/keys/"));
        let (mount, name) =
            path.filter(|(_, name)| !name.is_empty() && !name.contains('/')).ok_or(FORM)?;
        let attributes =
            Attributes::parse(uri.query().unwrap_or_default().split('&'), &ATTRIBUTES)?;
        attributes.path("ca-file")?;
        let login = match (
            attributes.path("token-file")?,
            attributes.path("cert-file")?,
            attributes.path("key-file")?,
        ) {
            (Some(token), None, None) => Login::TokenFile(token),
            (None, Some(certificate), key) => {
                Login::Certificate { key: key.unwrap_or(certificate.clone()), certificate }
            }
            _ => {
                return Err(
                    "it needs one way to log in: token-file, or cert-file and key-file".into()
                );
            }
        };
        let version =
            attributes.text("version").map(|text| text.parse().ok().filter(|version| *version > 0));
        Ok(Self {
            url: url.into(),
            server: format!("{scheme}://{authority}/v1"),
            mount: mount.into(),
            name: name.into(),
            version: version
                .map(|version| version.ok_or("its version must be a number from 1"))
                .transpose()?,
            attributes,
            login,
            session: Mutex::default(),
            calls: Semaphore::new(CALLS_AT_ONCE),
        })
    }

    /// The reply's `data`. A token that has run out costs no request, since it is tried again.
    async fn call(&self, method: Method, action: &str, body: Value) -> Result<Value, String> {
        let (_turn, path) =
            (self.calls.acquire().await, format!("{}/{action}/{}", self.mount, self.name));
        let first = self.session(None).await?;
        let reply = match self.send(&first, method.clone(), &path, &body).await {
            Err(failure) if failure.is_of_session => {
                self.send(&*self.session(Some(&first)).await?, method, &path, &body).await
            }
            reply => reply,
        };
        Ok(reply.map_err(|failure| failure.message)?["data"].take())
    }

    /// The calls that a `failed` session let down share one new one.
    async fn session(&self, failed: Option<&Arc<Session>>) -> Result<Arc<Session>, String> {
        let mut current = self.session.lock().await;
        // Each login leaves a token in Vault, so one that never helped is not repeated at once.
        let is_too_soon = |failed: &Session| {
            matches!(self.login, Login::Certificate { .. })
                && failed
                    .unproven_since
                    .lock()
                    .is_some_and(|since| since.elapsed() < BETWEEN_LOGINS)
        };
        current.take_if(|current| {
            failed.is_some_and(|failed| Arc::ptr_eq(current, failed) && !is_too_soon(failed))
        });
        if let Some(session) = &*current {
            return Ok(session.clone());
        }
        let connector = HttpsConnectorBuilder::new().with_tls_config(self.tls()?).https_or_http();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let http = Client::builder(TokioExecutor::new())
            .build(connector.enable_http1().wrap_connector(tcp));
        let mut session =
            Session { http, token: String::new(), unproven_since: Some(Instant::now()).into() };
        session.token = match &self.login {
            Login::TokenFile(path) => read_secret(path)?.trim().into(),
            Login::Certificate { .. } => {
                let path = format!(
                    "auth/{}/login",
                    self.attributes.text("auth-mount").unwrap_or("cert".into())
                );
                let role = json!({ "name": self.attributes.text("role").unwrap_or_default() });
                let reply = self
                    .send(&session, Method::POST, &path, &role)
                    .await
                    .map_err(|failure| failure.message)?;
                reply["auth"]["client_token"].as_str().ok_or("the login gave no token")?.into()
            }
        };
        if sa_jwt::Jws::parse(&session.token).is_some() {
            return Err("its token-file holds a JWT; give a Vault token, since the signer cannot \
                        depend on the cluster that it signs for"
                .into());
        }
        Ok(current.insert(session.into()).clone())
    }

    fn tls(&self) -> Result<ClientConfig, String> {
        let builder = ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let builder =
            builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
        let mut roots = RootCertStore::empty();
        let builder = match self.attributes.path("ca-file")? {
            Some(path) => {
                let bundle =
                    CaBundle::parse(&read(&path)?).map_err(|error| format!("{path:?}: {error}"))?;
                roots.add_parsable_certificates(bundle.certificates().into_iter().map(Into::into));
                builder.with_root_certificates(roots)
            }
            None if self.server.starts_with("http:") => builder.with_root_certificates(roots),
            None => builder
                .with_native_roots()
                .map_err(|_| "this machine has no CA certificates; add ca-file=PATH")?,
        };
        let Login::Certificate { certificate, key } = &self.login else {
            return Ok(builder.with_no_client_auth());
        };
        let [chain, key] = [read(certificate)?, read(key)?]
            .map(|pem| String::from_utf8_lossy(&pem).replace('\u{feff}', ""));
        let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>().ok();
        let identity = chain.zip(PrivateKeyDer::from_pem_slice(key.as_bytes()).ok());
        identity.and_then(|(chain, key)| builder.with_client_auth_cert(chain, key).ok()).ok_or(
            "its cert-file and key-file must hold an X.509 v3 certificate and its own key, as PEM"
                .into(),
        )
    }

    async fn send(
        &self,
        session: &Session,
        method: Method,
        path: &str,
        body: &Value,
    ) -> Result<Value, Failure> {
        let url = format!("{}/{path}", self.server);
        let broken = |error: &(dyn Error + 'static)| {
            let cause =
                iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
            Failure { message: format!("{url}: {cause}"), is_of_session: true }
        };
        let mut request =
            Request::builder().method(method).uri(&url).header("x-vault-request", "true");
        let namespace = self.attributes.text("namespace").unwrap_or_default();
        for (name, value) in [("x-vault-token", &session.token), ("x-vault-namespace", &namespace)]
        {
            if !value.is_empty() {
                request = request.header(name, value);
            }
        }
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request = request.body(body.into()).map_err(|error| broken(&error))?;
        let (head, body) =
            session.http.request(request).await.map_err(|error| broken(&error))?.into_parts();
        let body =
            Limited::new(body, LARGEST_REPLY).collect().await.map_err(|error| broken(&*error))?;
        let reply: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
        if head.status.is_success() {
            session.unproven_since.lock().take_if(|_| !session.token.is_empty());
            return Ok(reply);
        }
        let mut cause =
            Vec::from_iter(reply["errors"][0].as_str().unwrap_or_default().split_whitespace())
                .join(" ");
        if !session.token.is_empty() {
            cause = cause.replace(&session.token, "[redacted]");
        }
        let is_of_session = matches!(head.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        let fix = if head.status == StatusCode::FORBIDDEN {
            "; check that the login is valid, and that its policy covers this path"
        } else {
            ""
        };
        let cause = &cause[..cause.floor_char_boundary(300)];
        Err(Failure {
            message: format!("{url}: HTTP {}: {cause}{fix}", head.status.as_u16()),
            is_of_session,
        })
    }
}

impl Backend for Transit {
    fn describe(&self) -> BoxFuture<'_, Result<(PublicKey, Reference), String>> {
        let describe = async {
            let key = self.call(Method::GET, "keys", Value::Null).await?;
            let version = self.version.or(key["latest_version"].as_u64()).unwrap_or_default();
            let pem = key["keys"][version.to_string()]["public_key"].as_str().unwrap_or_default();
            let public =
                PublicKey::parse_all(pem.as_bytes()).ok().and_then(|keys| keys.into_iter().next());
            let public = public.ok_or(format!(
                "it has no version {version} that is RSA, or ECDSA on P-256, P-384 or P-521"
            ))?;
            let pin =
                if self.version.is_none() { format!("&version={version}") } else { String::new() };
            Ok((public, Reference::Transit(format!("{}{pin}", self.url))))
        };
        describe.boxed()
    }

    fn sign<'a>(
        &'a self,
        key: &'a PublicKey,
        message: &'a [u8],
    ) -> BoxFuture<'a, Result<Vec<u8>, String>> {
        let sign = async move {
            let digest = key.digest(message);
            let request = json!({
                "input": BASE64.encode(&digest),
                "prehashed": true,
                "hash_algorithm": format!("sha2-{}", digest.len() * 8),
                // Without it, a rotation in Vault would switch keys at once.
                "key_version": self.version.ok_or("it names no version; add version=N")?,
                // The default for RSA is PSS.
                "signature_algorithm": "pkcs1v15",
                "marshaling_algorithm": "jws",
            });
            let reply = self.call(Method::POST, "sign", request).await?;
            let signature = reply["signature"].as_str().and_then(|text| text.rsplit(':').next());
            signature
                .and_then(|text| BASE64URL.decode(text).ok())
                .ok_or("its reply holds no signature".into())
        };
        sign.boxed()
    }

    fn reset(&self) {
        // If it is locked, a new session is being made already.
        self.session.try_lock().into_iter().for_each(|mut session| *session = None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_that_would_leak_or_hold_a_secret_is_refused_without_being_quoted() {
        let refusal = |url: &str| Transit::new(url).err().unwrap_or_default();
        assert_eq!(refusal("https://vault:8200/v1/a/b/keys/k?token-file=/t&version=2"), "");
        assert_eq!(refusal("http://[::1]:8200/v1/transit/keys/k?cert-file=/c"), "");
        for (url, cause) in [
            ("http://vault/v1/transit/keys/k?token-file=/t", "in the clear"),
            ("https://u:hush@vault/v1/transit/keys/k?token-file=/t", "write it as"),
            ("https://vault/v1/transit/keys/k?token=hush", "a file of its own"),
            ("https://vault/v1/transit/keys/k?token-file=hush", "absolute path"),
            ("https://vault/v1/transit/keys/k", "one way to log in"),
            ("https://vault/v1/transit/k?token-file=/t", "write it as"),
            ("https://vault/v1/transit/keys/k?token-file=/t&version=0", "from 1"),
        ] {
            assert!(refusal(url).contains(cause) && !refusal(url).contains("hush"), "{url}");
        }
    }
}
