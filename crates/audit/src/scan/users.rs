//! Reading what else in the cluster uses the tokens.

use std::collections::{BTreeSet, HashMap};

use sa_cluster::{api, pod_spec};
use sa_jwt::Fingerprint;
use sa_runtime::{Key, Kind};

use super::{Forecasting, Scanner, Topic};
use crate::copies;

/// Beyond this many namespaces, one list of the whole cluster is cheaper than one of each.
const MOST_NAMESPACED_LISTS: usize = 20;

impl Scanner<'_> {
    /// Pods and workloads are read apart, since the stock cleaner's forecast needs only the first.
    pub(super) async fn read_users(&mut self, forecasting: Option<Forecasting>) {
        (self.progress)("Pods and workloads", 0, None);
        let (pods, workloads) = api::POD_SPEC_HOLDERS.split_at(1);
        self.pods = self.read_holders(pods, forecasting.is_some()).await;
        self.workloads =
            self.read_holders(workloads, forecasting.is_some_and(|it| !it.stock_rules)).await;
    }

    async fn read_holders(&mut self, kinds: &[Kind], protects: bool) -> Option<pod_spec::Holders> {
        let mut namespaces =
            BTreeSet::from_iter(self.secrets.iter().map(|secret| secret.key.namespace()));
        if namespaces.len() > MOST_NAMESPACED_LISTS {
            namespaces = [""].into();
        }
        let lists = namespaces
            .iter()
            .flat_map(|namespace| kinds.iter().map(|kind| kind.all().within(namespace)));
        let is_token = |key: &Key| self.secret(key).is_some();
        let read = pod_spec::holders(self.client, &Vec::from_iter(lists), is_token).await;
        if let Err(error) = &read
            && protects
        {
            self.gaps.note(Topic::Protection, error);
        }
        self.or_gap(read, Topic::Users)
    }

    pub(super) async fn read_copies(&mut self) {
        let mut owners = HashMap::<Fingerprint, Vec<Key>>::new();
        for secret in &self.secrets {
            if let Some(signed) = &secret.facts.signed {
                owners.entry(signed.fingerprint).or_default().push(secret.key.clone());
            }
        }
        let progress = |read| (self.progress)("Secrets and ConfigMaps", read, None);
        let (found, failure) =
            copies::find(self.client, &self.scope.namespace, &owners, progress).await;
        failure.iter().for_each(|error| self.gaps.note(Topic::Copies, error));
        self.copies = Some(found);
    }
}
