//! A read-only look at token Secrets: the state and fate of each, by the controllers' own rules.

mod row;
mod signatures;

use std::collections::{BTreeSet, HashMap};

use chrono::TimeDelta;
pub use row::{Origin, Row};
use sa_cluster::{
    AccountFacts, Review, Secret, SecretFacts, TrackingFacts, Verifier, api, pod_spec,
};
use sa_policy::{cleanup, date::DateLabel, health::Found};
use sa_runtime::{Client, Collection, Error, Facts, Key, Kind, MetaOnly, Object};
use signatures::Signatures;

/// Beyond this many namespaces, one list of the whole cluster is cheaper than one of each.
const MOST_NAMESPACED_LISTS: usize = 20;

#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Empty for all.
    pub namespace: String,
    pub selector: Option<String>,
    /// Empty for all.
    pub names: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Forecasting {
    pub period: TimeDelta,
    /// Whether workload templates and the keep annotation protect nothing, as under
    /// kube-controller-manager.
    pub stock_rules: bool,
}

pub struct Scan {
    /// In key order.
    pub rows: Vec<Row>,
    /// What could not be found out, and why.
    pub gaps: BTreeSet<String>,
    /// False if the cleaner cannot run, for want of a date in the tracking ConfigMap.
    pub tracked: bool,
}

/// Hears of each stage as it advances: its name, the count so far, and the total if it is known.
pub type Progress<'a> = &'a dyn Fn(&'static str, usize, Option<usize>);

type TokenSecret = Object<SecretFacts>;

struct Scanner<'a> {
    client: &'a Client,
    scope: &'a Scope,
    progress: Progress<'a>,
    verifier: Verifier,
    secrets: Vec<TokenSecret>,
    /// Secrets that tokens name, other than those above.
    named_secrets: HashMap<Key, Found<TokenSecret>>,
    accounts: HashMap<Key, Found<Object<AccountFacts>>>,
    accounts_listed: bool,
    /// What the server has said of each token that is no legacy one.
    reviewed: HashMap<Key, Review>,
    references: Found<pod_spec::Holders>,
    gaps: BTreeSet<String>,
}

pub async fn scan(
    client: &Client,
    scope: &Scope,
    forecasting: Option<Forecasting>,
    progress: Progress<'_>,
) -> Result<Scan, Error> {
    let mut scan = Scanner {
        client,
        scope,
        progress,
        verifier: Verifier::default(),
        secrets: Vec::new(),
        named_secrets: HashMap::new(),
        accounts: HashMap::new(),
        accounts_listed: false,
        reviewed: HashMap::new(),
        references: Found::Unknown,
        gaps: BTreeSet::new(),
    };
    scan.verifier.refresh(client).await?;
    let signatures = scan.read_secrets().await?;
    // After the Secrets, so that an account created meanwhile does not make its token look dead.
    scan.read_accounts().await;
    scan.confirm_namespace().await?;
    signatures.settle(&mut scan).await?;
    scan.read_what_tokens_name().await;

    let (mut settings, mut tracked) = (None, true);
    if let Some(Forecasting { period, stock_rules }) = forecasting
        && scan.read_references(stock_rules).await
    {
        let (key, what) = (api::tracking_key(), "when tokens are due");
        let tracking = scan.read_one::<TrackingFacts>(api::CONFIG_MAPS, &key, what).await;
        match tracking.map(|tracking| tracking.facts.0) {
            Found::Is(DateLabel::On(tracked_since)) => {
                settings = Some(cleanup::Settings { period, tracked_since })
            }
            found => tracked = found == Found::Unknown,
        }
    }
    let stock_rules = forecasting.is_some_and(|forecasting| forecasting.stock_rules);
    let row = |secret| scan.row(secret, settings.as_ref(), tracked, stock_rules);
    let rows = scan.secrets.iter().map(row).collect();
    Ok(Scan { rows, gaps: scan.gaps, tracked })
}

impl Scanner<'_> {
    async fn read_secrets(&mut self) -> Result<Signatures, Error> {
        let Scope { namespace, selector, names } = self.scope;
        let (verifier, secrets, progress) = (&self.verifier, &mut self.secrets, self.progress);
        let mut signatures = Signatures::default();
        let mut keep = |stored: Secret| {
            let secret = Object::new(&stored, SecretFacts::with(&stored, verifier, true));
            signatures.keep_if_in_doubt(&secret, &stored, verifier);
            secrets.push(secret);
            progress("token Secrets", secrets.len(), None);
        };
        if names.is_empty() {
            let all = api::token_secrets().within(namespace).with_labels(selector.as_deref());
            self.client.list(&all, &mut keep).await?;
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
        self.accounts_listed = self.or_gap(listed, "whether accounts exist").is_some();
    }

    /// A mistyped namespace lists as empty, which would pass for a clean bill of health.
    async fn confirm_namespace(&mut self) -> Result<(), Error> {
        let namespace = &self.scope.namespace;
        if namespace.is_empty() || !self.secrets.is_empty() || !self.accounts.is_empty() {
            return Ok(());
        }
        let read = self.client.get::<MetaOnly>(api::NAMESPACES, &Key::new("", namespace)).await;
        match self.or_gap(read, "whether the namespace exists") {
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
            let what = "whether copied tokens work";
            if self.secret(&named).is_none() && !self.named_secrets.contains_key(&named) {
                let found = self.read_one(api::SECRETS, &named, what).await;
                self.named_secrets.insert(named, found);
            }
            if !self.covers(&account) && !self.accounts.contains_key(&account) {
                let found = self.read_one(api::ACCOUNTS, &account, what).await;
                self.accounts.insert(account, found);
            }
        }
    }

    /// Returns false if no token is auto-generated, so that none has a fate to forecast.
    async fn read_references(&mut self, pods_only: bool) -> bool {
        let auto = self.secrets.iter().filter(|secret| self.origin(secret) == Some(Origin::Auto));
        let mut namespaces: BTreeSet<_> = auto.map(|secret| secret.key.namespace()).collect();
        if namespaces.is_empty() {
            return false;
        } else if namespaces.len() > MOST_NAMESPACED_LISTS {
            namespaces = [""].into();
        }
        let holders =
            &api::POD_SPEC_HOLDERS[..if pods_only { 1 } else { api::POD_SPEC_HOLDERS.len() }];
        let lists: Vec<Collection> = namespaces
            .iter()
            .flat_map(|namespace| holders.iter().map(|holder| holder.all().within(namespace)))
            .collect();
        (self.progress)("Pods and workloads", 0, None);
        let references =
            pod_spec::holders(self.client, &lists, |key| self.secret(key).is_some()).await;
        self.references =
            self.or_gap(references, "which tokens are protected").map_or(Found::Unknown, Found::Is);
        true
    }

    async fn read_one<F: Facts>(&mut self, kind: Kind, key: &Key, what: &str) -> Found<Object<F>> {
        let read = self.client.get(kind, key).await;
        self.or_gap(read, what)
            .map_or(Found::Unknown, |stored| stored.as_ref().map(Object::of).into())
    }

    fn or_gap<T>(&mut self, read: Result<T, Error>, what: &str) -> Option<T> {
        // One line for each kind of gap, however many objects it touches.
        let start = format!("cannot tell {what}: ");
        let note = |error| {
            if !self.gaps.iter().any(|gap| gap.starts_with(&start)) {
                self.gaps.insert(format!("{start}{error}"));
            }
        };
        read.map_err(note).ok()
    }

    fn covers(&self, key: &Key) -> bool {
        self.scope.namespace.is_empty() || self.scope.namespace == key.namespace()
    }

    fn secret(&self, key: &Key) -> Option<&TokenSecret> {
        self.secrets.binary_search_by(|secret| secret.key.cmp(key)).ok().map(|at| &self.secrets[at])
    }
}
