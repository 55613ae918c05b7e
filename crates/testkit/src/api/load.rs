//! Many writes at once from one thread, at the least cost to the cores that they share with the
//! server.

use futures::{StreamExt, stream};
use reqwest::{Client, Method};
use tokio::runtime::{Builder, Runtime};

use super::{Api, METADATA_ONLY, content_type, trusting};
use crate::wire;

/// Keeps its connections from one call to the next.
pub struct Load {
    api: Api,
    http: Client,
    runtime: Runtime,
    at_once: usize,
}

impl Api {
    pub fn load(&self, at_once: usize) -> Load {
        Load {
            api: self.clone(),
            http: trusting(&self.ca).build().expect("an HTTP client"),
            runtime: Builder::new_current_thread().enable_all().build().expect("a runtime"),
            at_once,
        }
    }
}

impl Load {
    /// Sends each pair of path and body. All must succeed. A protobuf write asks for the cheapest
    /// reply.
    pub fn send<B: Into<Vec<u8>>>(
        &self,
        method: &str,
        writes: impl IntoIterator<Item = (String, B)>,
    ) {
        let Self { api, http, runtime, at_once } = self;
        let verb = Method::from_bytes(method.as_bytes()).expect("an HTTP method");
        let write = async |(path, body): (String, B)| {
            let body = body.into();
            let request = http
                .request(verb.clone(), api.url_of_request(&path))
                .bearer_auth(&api.token)
                .header("content-type", content_type(method, &body))
                .header("accept", if wire::is_protobuf(&body) { METADATA_ONLY } else { "*/*" });
            let reply = request.body(body).send().await.expect("a reply");
            let (status, body) = (reply.status(), reply.bytes().await.expect("a whole reply"));
            assert!(status.is_success(), "{method} {path}: {body:?}");
        };
        runtime.block_on(stream::iter(writes).for_each_concurrent(*at_once, write));
    }
}
