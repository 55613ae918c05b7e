//! `kube::Client` over our own [stack](stack), and live reads that are safe to act on.

mod proxy;
mod stack;
mod transport;

use std::{sync::Arc, time::Duration};

use chrono::{DateTime, Utc};
use futures::future::{OptionFuture, try_join};
use http::header::ACCEPT;
use kube::{Api, api::ListParams};
pub(crate) use stack::{PAGE_SIZE, Reply, Request, Role, Stack, within};

use crate::{
    Authority, Collection, Connection, ConnectionError, Error, Key, Kind, Link, Slim, Throttle,
};

/// Whether a list of `all` objects costs less than a GET for each of the `wanted`.
pub fn is_worth_a_list(wanted: usize, all: usize) -> bool {
    wanted >= 200 && wanted * 8 >= all
}

#[derive(Default)]
pub struct ClientOptions {
    /// Replaces the time that the server may take to answer.
    pub timeout: Option<Duration>,
    pub rate_limit: Option<Throttle>,
    /// Retries every read that the server is too busy for. For commands, which have no work queue.
    pub patient: bool,
}

#[derive(Clone)]
pub struct Client {
    kube: kube::Client,
    pub(crate) stack: Arc<Stack>,
}

impl Client {
    /// Each client has a connection of its own.
    pub fn new(connection: &Connection, options: ClientOptions) -> Result<Self, ConnectionError> {
        Ok(Self::over(Arc::new(Stack::new(connection, options)?), Role::Ordinary))
    }

    /// A client on the same connection, whose writes leave only while `authority` is held, and only
    /// if nothing has broken since they were handed in. It gets no object's data back.
    pub fn for_writes(&self, authority: Authority) -> Self {
        Self::over(self.stack.clone(), Role::Writer(authority))
    }

    pub(crate) fn over(stack: Arc<Stack>, role: Role) -> Self {
        let shared = stack.clone();
        let service = tower::service_fn(move |request| shared.clone().send(role.clone(), request));
        Self { kube: kube::Client::new(service, ""), stack }
    }

    pub fn kube(&self) -> kube::Client {
        self.kube.clone()
    }

    /// An empty namespace stands for all, or for a kind that has none.
    pub fn api<T: Slim>(&self, kind: Kind, namespace: &str) -> Api<T> {
        Api::all_with(self.kube(), &kind).constrain(namespace)
    }

    pub fn link(&self) -> &Link {
        &self.stack.link
    }

    /// Uses these credentials for every request from now on.
    pub fn reconnect(&self, connection: &Connection) -> Result<(), ConnectionError> {
        self.stack.reconnect(connection)
    }

    /// The earlier of our clock and the API server's, so that ours alone cannot expire anything.
    pub fn now(&self) -> DateTime<Utc> {
        self.stack.server_time().map_or_else(Utc::now, |server| server.min(Utc::now()))
    }

    /// The API server's own clock, which is the one that judges a token's expiry.
    pub fn server_now(&self) -> DateTime<Utc> {
        self.stack.server_time().unwrap_or_else(Utc::now)
    }

    /// `None` means that the API server itself said that there is no such object. kube's `get_opt`
    /// would take a proxy's 404 for that too.
    pub async fn get<T: Slim>(&self, kind: Kind, key: &Key) -> Result<Option<T>, Error> {
        match self.api(kind, key.namespace()).get(key.name()).await.map_err(Error::from) {
            Err(error) if error.proves_absent(kind, key) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Hands `each` one page of objects while the server prepares the next.
    pub async fn list<T: Slim>(
        &self,
        collection: &Collection,
        mut each: impl FnMut(T),
    ) -> Result<(), Error> {
        self.list_slowly(collection, async |object| each(object)).await
    }

    /// The same, at the pace of `each`.
    pub(crate) async fn list_slowly<T: Slim>(
        &self,
        collection: &Collection,
        mut each: impl AsyncFnMut(T),
    ) -> Result<(), Error> {
        let api = self.api::<T>(collection.kind, &collection.namespace);
        let fetch = async |continue_token| {
            let page = api
                .list(&ListParams { continue_token, ..collection.params() }.limit(PAGE_SIZE))
                .await?;
            page.metadata.resource_version.is_some().then_some(page).ok_or(Error::NotAList)
        };
        let mut next = Some(fetch(None).await?);
        while let Some(page) = next {
            let rest = page.metadata.continue_.filter(|token| !token.is_empty());
            let is_last = rest.is_none();
            let hand_on = async {
                for object in page.items {
                    each(object).await;
                    if !is_last {
                        tokio::task::yield_now().await;
                    }
                }
                Ok(())
            };
            let fetch = async { OptionFuture::from(rest.map(Some).map(&fetch)).await.transpose() };
            (next, ()) = try_join(fetch, hand_on).await?;
        }
        Ok(())
    }

    /// For a document that is no API object.
    pub async fn get_text(&self, path: &'static str) -> Result<String, Error> {
        let request = http::Request::get(path).header(ACCEPT, "*/*").body(Vec::new());
        Ok(self.kube.request_text(request.map_err(kube::Error::HttpError)?).await?)
    }
}
