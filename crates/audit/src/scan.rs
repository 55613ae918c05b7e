//! A read-only look at token Secrets: the state and fate of each, by the controllers' own rules.

mod gaps;
mod row;
mod signatures;
mod users;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use chrono::{NaiveDate, TimeDelta};
pub use gaps::{Gaps, Topic};
pub use row::{Origin, Row};
use sa_cluster::{
    AccountFacts, Review, Secret, SecretFacts, TrackingFacts, Verifier, api,
    pod_spec::{Holders, Sample},
};
use sa_jwt::KeySet;
use sa_policy::{date::DateLabel, health::Found};
use sa_runtime::{Client, Collection, Error, Facts, Key, Kind, MetaOnly, Object};
use signatures::Signatures;

use crate::rbac::Rbac;

#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Empty for all.
    pub namespace: String,
    pub selector: Option<String>,
    /// Empty for all.
    pub names: Vec<String>,
}

impl Scope {
    /// Its token Secrets, if it has no names.
    pub fn collection(&self) -> Collection {
        api::token_secrets().within(&self.namespace).with_labels(self.selector.as_deref())
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Forecasting {
    pub period: TimeDelta,
    /// Whether workload templates and the keep annotation protect nothing, as under
    /// kube-controller-manager.
    pub stock_rules: bool,
}

/// What to find out, besides each token's state.
#[derive(Default)]
pub struct Questions {
    pub forecasting: Option<Forecasting>,
    pub tracking: bool,
    pub users: bool,
    pub privilege: bool,
    pub copies: bool,
    /// Replaces the API server's JWKS.
    pub keys: Option<KeySet>,
}

pub struct Scan {
    /// In key order.
    pub rows: Vec<Row>,
    pub gaps: Gaps,
    /// The date in the tracking ConfigMap. Without one, the cleaner cannot run.
    pub tracked_since: Found<NaiveDate>,
}

impl Scan {
    pub fn row(&self, key: &Key) -> Option<&Row> {
        self.rows.binary_search_by(|row| row.key.cmp(key)).ok().map(|at| &self.rows[at])
    }
}

/// Hears of each stage as it advances: its name, the count so far, and the total if it is known.
pub type Progress<'a> = &'a dyn Fn(&'static str, usize, Option<usize>);

type TokenSecret = Object<SecretFacts>;

struct Scanner<'a> {
    client: &'a Client,
    scope: &'a Scope,
    progress: Progress<'a>,
    verifier: Verifier,
    secrets: Vec<Arc<TokenSecret>>,
    /// Secrets that tokens name, other than those above.
    named_secrets: HashMap<Key, Found<TokenSecret>>,
    accounts: HashMap<Key, Found<Object<AccountFacts>>>,
    accounts_listed: bool,
    /// What the server has said of each token that is no legacy one.
    reviewed: HashMap<Key, Review>,
    /// Of renewed tokens, those whose issuer the server no longer knows.
    disowned_cohorts: HashSet<u64>,
    /// These are `None` if they were not read.
    pods: Option<Holders>,
    workloads: Option<Holders>,
    rbac: Option<Rbac>,
    copies: Option<HashMap<Key, Sample>>,
    gaps: Gaps,
}

pub async fn scan(
    client: &Client,
    scope: &Scope,
    mut questions: Questions,
    progress: Progress<'_>,
) -> Result<Scan, Error> {
    let (has_keys, forecasting) = (questions.keys.is_some(), questions.forecasting);
    let mut scan = Scanner {
        client,
        scope,
        progress,
        verifier: Verifier::with_keys(questions.keys.take().unwrap_or_default()),
        secrets: Vec::new(),
        named_secrets: HashMap::new(),
        accounts: HashMap::new(),
        accounts_listed: false,
        reviewed: HashMap::new(),
        disowned_cohorts: HashSet::new(),
        pods: None,
        workloads: None,
        rbac: None,
        copies: None,
        gaps: Gaps::default(),
    };
    if !has_keys {
        scan.verifier.refresh(client).await?;
    }
    let signatures = scan.read_secrets().await?;
    // After the Secrets, so that an account created meanwhile does not make its token look dead.
    scan.read_accounts().await;
    scan.confirm_namespace().await?;
    signatures.settle(&mut scan).await?;
    scan.read_what_tokens_name().await;

    // Only an auto-generated token has a fate to forecast.
    let has_auto = scan.secrets.iter().any(|secret| scan.origin(secret) == Some(Origin::Auto));
    let forecasting = forecasting.filter(|_| has_auto);
    if questions.users || forecasting.is_some() {
        scan.read_users(forecasting).await;
    }
    let mut tracked_since = Found::Unknown;
    if questions.tracking || forecasting.is_some() {
        let read = client.get(api::CONFIG_MAPS, &api::tracking_key()).await;
        let read = if forecasting.is_some() { scan.or_gap(read, Topic::Dates) } else { read.ok() };
        tracked_since = match read.map(|found| found.map(|stored| TrackingFacts::of(&stored).0)) {
            Some(Some(DateLabel::On(day))) => Found::Is(day),
            Some(_) => Found::Missing,
            None => Found::Unknown,
        };
    }
    if questions.privilege && !scan.secrets.is_empty() {
        progress("roles and bindings", 0, None);
        let rbac = Rbac::read(client, &scope.namespace).await;
        rbac.failure.iter().for_each(|error| scan.gaps.note(Topic::Privilege, error));
        scan.rbac = Some(rbac);
    }
    if questions.copies {
        scan.read_copies().await;
    }
    let rows =
        scan.secrets.iter().map(|secret| scan.row(secret, forecasting, tracked_since)).collect();
    Ok(Scan { rows, gaps: scan.gaps, tracked_since })
}

impl Scanner<'_> {
    async fn read_secrets(&mut self) -> Result<Signatures, Error> {
        let Scope { namespace, names, .. } = self.scope;
        let (verifier, secrets, progress) = (&self.verifier, &mut self.secrets, self.progress);
        let mut signatures = Signatures::default();
        let mut keep = |stored: Secret| {
            let secret = Object::new(&stored, SecretFacts::with(&stored, verifier, true));
            signatures.keep_if_in_doubt(&secret, &stored, verifier);
            secrets.push(secret.into());
            progress("token Secrets", secrets.len(), None);
        };
        if names.is_empty() {
            self.client.list(&self.scope.collection(), &mut keep).await?;
        }
        for key in names.iter().map(|name| Key::new(namespace, name)).collect::<BTreeSet<_>>() {
            let stored = self.client.get::<Secret>(api::SECRETS, &key).await?;
            keep(stored.filter(|stored| stored.r#type == api::TOKEN_SECRET_TYPE).ok_or_else(
                || Error::Other(format!("there is no token Secret {key}; check the name and -n")),
            )?);
        }
        self.secrets.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        Ok(signatures)
    }

    async fn read_accounts(&mut self) {
        let (accounts, progress) = (&mut self.accounts, self.progress);
        let keep = |stored| {
            let account = Object::of(&stored);
            accounts.insert(account.key.clone(), Found::Is(account));
            progress("ServiceAccounts", accounts.len(), None);
        };
        let listed =
            self.client.list(&api::ACCOUNTS.all().within(&self.scope.namespace), keep).await;
        self.accounts_listed = self.or_gap(listed, Topic::Accounts).is_some();
    }

    /// A mistyped namespace lists as empty, which would pass for a clean bill of health.
    async fn confirm_namespace(&mut self) -> Result<(), Error> {
        let namespace = &self.scope.namespace;
        if namespace.is_empty() || !self.secrets.is_empty() || !self.accounts.is_empty() {
            return Ok(());
        }
        let read = self.client.get::<MetaOnly>(api::NAMESPACES, &Key::new("", namespace)).await;
        match self.or_gap(read, Topic::Namespace) {
            Some(None) => Err(Error::Other(format!("there is no namespace {namespace}; check -n"))),
            _ => Ok(()),
        }
    }

    /// A copied token names a Secret and an account that may lie outside the scope.
    async fn read_what_tokens_name(&mut self) {
        let named: BTreeSet<_> = self
            .secrets
            .iter()
            .filter_map(|secret| secret.facts.named_by_token(&secret.key))
            .filter(|(named, account)| self.secret(named).is_none() || !self.covers(account))
            .collect();
        for (named, account) in named {
            if self.secret(&named).is_none() && !self.named_secrets.contains_key(&named) {
                let found = self.read_one(api::SECRETS, &named).await;
                self.named_secrets.insert(named, found);
            }
            if !self.covers(&account) && !self.accounts.contains_key(&account) {
                let found = self.read_one(api::ACCOUNTS, &account).await;
                self.accounts.insert(account, found);
            }
        }
    }

    async fn read_one<F: Facts>(&mut self, kind: Kind, key: &Key) -> Found<Object<F>> {
        let read = self.client.get(kind, key).await;
        self.or_gap(read, Topic::NamedObjects)
            .map_or(Found::Unknown, |stored| stored.as_ref().map(Object::of).into())
    }

    fn or_gap<T>(&mut self, read: Result<T, Error>, topic: Topic) -> Option<T> {
        read.map_err(|error| self.gaps.note(topic, &error)).ok()
    }

    fn covers(&self, key: &Key) -> bool {
        self.scope.namespace.is_empty() || self.scope.namespace == key.namespace()
    }

    fn secret(&self, key: &Key) -> Option<&TokenSecret> {
        self.secrets
            .binary_search_by(|secret| secret.key.cmp(key))
            .ok()
            .map(|at| &*self.secrets[at])
    }
}
