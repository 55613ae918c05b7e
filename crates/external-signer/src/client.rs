//! Has tokens signed by any conforming signer, and checks each before anyone can store it.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use http::{Uri, uri::PathAndQuery};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use sa_jwt::{Jws, KeyId, KeySet, PublicKey, Token};
use tokio::{sync::Mutex, time::timeout};
use tonic::{Code, Status, body::Body, client::Grpc};
use tonic_prost::ProstCodec;

use crate::{Endpoint, protocol::*};

/// Long enough for a signer that calls a remote KMS.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("the signer at {endpoint} {problem}")]
pub struct SignerError {
    endpoint: Endpoint,
    problem: String,
}

pub struct SignerClient {
    endpoint: Endpoint,
    connection: Mutex<Option<SendRequest<Body>>>,
    /// The index of the package that worked last.
    package: AtomicUsize,
    keys: parking_lot::Mutex<KeySet>,
}

impl SignerClient {
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            connection: Mutex::default(),
            package: AtomicUsize::new(0),
            keys: Default::default(),
        }
    }

    /// The token, and the id of the key that verifies it. Keys hidden from discovery count.
    pub async fn issue(&self, payload: &str) -> Result<(Token, KeyId), SignerError> {
        let reply: SignResponse = self.call("Sign", SignRequest { claims: payload.into() }).await?;
        let token = Token::from_segments(&reply.header, payload, &reply.signature);
        let jws = Jws::parse(token.expose())
            .ok_or_else(|| self.error("sent a malformed header or signature"))?;
        let signer = || self.keys.lock().signer_of(&jws).map(|key| key.id().clone());
        let key_id = match signer() {
            Some(key_id) => key_id,
            None => {
                self.fetch_keys().await?;
                signer().ok_or_else(|| {
                    self.error("sent a signature that none of its own keys verifies")
                })?
            }
        };
        Ok((token, key_id))
    }

    pub async fn fetch_keys(&self) -> Result<(), SignerError> {
        let reply: FetchKeysResponse = self.call("FetchKeys", Empty {}).await?;
        let keys = reply
            .keys
            .iter()
            .filter_map(|key| Some(PublicKey::from_der(&key.key)?.with_id(&key.key_id)));
        *self.keys.lock() = KeySet(keys.collect());
        Ok(())
    }

    async fn call<In, Out>(&self, method: &str, request: In) -> Result<Out, SignerError>
    where
        In: Message + Clone + 'static,
        Out: Message + Default + 'static,
    {
        let exchange = async {
            let (connection, first) = (self.connect().await?, self.package.load(Ordering::Relaxed));
            for package in [first, 1 - first] {
                match unary(connection.clone(), PACKAGES[package], method, request.clone()).await {
                    Err(status) if status.code() == Code::Unimplemented => {}
                    // A status message may quote the claims, so only its code is kept.
                    Err(status) => {
                        return Err(
                            self.error(&format!("failed {method} with status {:?}", status.code()))
                        );
                    }
                    Ok(reply) => {
                        self.package.store(package, Ordering::Relaxed);
                        return Ok(reply);
                    }
                }
            }
            Err(self.error("serves neither v1 nor v1alpha1 of ExternalJWTSigner"))
        };
        let Ok(reply) = timeout(CALL_TIMEOUT, exchange).await else {
            self.connection.lock().await.take();
            return Err(self.error(&format!("did not answer within {CALL_TIMEOUT:?}")));
        };
        reply
    }

    async fn connect(&self) -> Result<SendRequest<Body>, SignerError> {
        let mut connection = self.connection.lock().await;
        if let Some(open) = connection.as_ref().filter(|open| !open.is_closed()) {
            return Ok(open.clone());
        }
        let unreachable =
            |error: &dyn std::error::Error| self.error(&format!("cannot be reached: {error}"));
        let stream = self.endpoint.connect().await.map_err(|error| unreachable(&error))?;
        let (sender, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
            .await
            .map_err(|error| unreachable(&error))?;
        tokio::spawn(driver);
        Ok(connection.insert(sender).clone())
    }

    fn error(&self, problem: &str) -> SignerError {
        SignerError { endpoint: self.endpoint.clone(), problem: problem.into() }
    }
}

async fn unary<In, Out>(
    mut connection: SendRequest<Body>,
    package: &str,
    method: &str,
    request: In,
) -> Result<Out, Status>
where
    In: Message + 'static,
    Out: Message + Default + 'static,
{
    let path = PathAndQuery::try_from(format!("/{package}.{SERVICE}/{method}"))
        .map_err(|_| Status::internal(method))?;
    let transport = tower::service_fn(move |request| connection.send_request(request));
    let mut grpc = Grpc::with_origin(transport, Uri::from_static("http://localhost"));
    Ok(grpc.unary(tonic::Request::new(request), path, ProstCodec::default()).await?.into_inner())
}
