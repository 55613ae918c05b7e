//! Leader election on a Lease, by client-go's rules.
//!
//! Every change is a PUT with a resourceVersion, so two claims cannot both succeed. Another
//! holder's expiry is timed on our monotonic clock, from when we saw its last renewal. Our own
//! authority ends a renew deadline after the last good renewal was *sent*, which is always sooner.
//! A watch makes a standby quick, but safety does not depend on it.

mod authority;
mod record;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use authority::Authority;
use kube::api::PostParams;
use parking_lot::Mutex;
pub use record::Record;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    AnyCache, Cache, Change, Checks, Client, Error, Facts, Key, Kind, Link, Throttle,
    client::within, metrics,
};

pub const LEASES: Kind = Kind::of::<k8s_openapi::api::coordination::v1::Lease>();

const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
/// How overdue a round may be before the process counts as stuck.
const LIVENESS_TOLERANCE: Duration = Duration::from_secs(20);

crate::families! {
    LEADING: IntGaugeVec("leader_election_master_status", ["name"], "Whether this process is the leader (1) or a standby (0).");
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub lease: Key,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

pub struct Elector {
    client: Client,
    /// That of the work which the Lease is held for.
    work: Link,
    settings: Settings,
    identity: String,
    authority: Authority,
    /// `None` until the Lease has been read, and after a write whose outcome is unknown.
    known: Mutex<Option<Record>>,
    /// Another holder's last claim, and when it runs out. It outlives the Lease's deletion, of
    /// which that holder may know nothing.
    rival: Mutex<Option<(Record, Instant)>>,
    /// Published on the Lease while we hold it.
    annotations: Mutex<BTreeMap<&'static str, Option<String>>>,
    news: Notify,
    next_round: Arc<Mutex<Instant>>,
}

/// Exports whether `authority` is held, with or without an election.
pub fn export_status(name: &str, authority: &Authority) {
    let (gauge, authority) = (LEADING.with_label_values(&[name]), authority.clone());
    metrics::before_scrape(move || gauge.set(authority.is_held().into()));
}

/// The Lease, unless nobody holds it or its holder has stopped renewing.
pub async fn if_held(client: &Client, lease: &Key) -> Result<Option<Record>, Error> {
    Ok(client.get::<Record>(LEASES, lease).await?.filter(|record| record.is_held_at(client.now())))
}

impl Elector {
    /// `client` should be one that nothing else can keep busy.
    pub fn new(client: Client, work: Link, settings: Settings, authority: Authority) -> Self {
        Self {
            client,
            work,
            settings,
            identity: format!("{}_{:032x}", crate::hostname(), fastrand::u128(..)),
            authority,
            known: Mutex::default(),
            rival: Mutex::default(),
            annotations: Mutex::default(),
            news: Notify::new(),
            next_round: Arc::new(Mutex::new(Instant::now())),
        }
    }

    /// Tells whoever reads the Lease something about its holder, from the next renewal, which is now.
    /// `None` takes down what an earlier holder announced.
    pub fn announce(&self, annotation: &'static str, value: Option<&str>) {
        self.annotations.lock().insert(annotation, value.map(Into::into));
        self.news.notify_one();
    }

    /// Fails when the election has stopped running. An unreachable API server is not that.
    pub fn add_liveness_check(&self, checks: &mut Checks) {
        let next_round = self.next_round.clone();
        let tolerance = self.settings.renew_deadline + LIVENESS_TOLERANCE;
        checks.add("leaderElection", move || match next_round.lock().elapsed() {
            late if late > tolerance => Err(format!("the election is {}s overdue", late.as_secs())),
            _ => Ok(()),
        });
    }

    /// Campaigns and renews until it is dropped.
    pub async fn run(self: &Arc<Self>) -> ! {
        let (watched, own) =
            (Cache::new("lease", LEASES.only(&self.settings.lease), Record::of), self.clone());
        watched.subscribe(move |change| match change {
            Change::Stored { after, .. } if after.facts.holder() != own.identity => {
                own.hear(after.facts.clone())
            }
            Change::Removed { .. } => own.hear(Record::unclaimed(&own.settings.lease)),
            _ => {}
        });
        tokio::select! {
            never = watched.follow(&self.client) => never,
            never = self.campaign() => never,
        }
    }

    /// Hands the Lease on. Call it once `run` is dropped and all writing has stopped.
    pub async fn release(&self) {
        self.authority.revoke();
        let release = async {
            // Twice, since a renewal that was cut off may still land.
            for _ in 0..2 {
                let record = self.current().await?;
                if record.holder() != self.identity {
                    break;
                }
                if self.write(&record.held_by("", Duration::from_secs(1))).await? {
                    tracing::info!(lease = %self.settings.lease, "released the lease");
                    break;
                }
            }
            Ok(())
        };
        if let Err(error) = within(RELEASE_TIMEOUT, "releasing the lease", release).await {
            tracing::warn!(err = %error, "could not release the lease; it will expire");
        }
    }

    async fn campaign(&self) -> ! {
        let Settings { lease, renew_deadline, retry_period, .. } = &self.settings;
        let complaints = Throttle::new(Duration::from_secs(30), 1);
        loop {
            let started = Instant::now();
            if self.stands_aside().await {
                *self.next_round.lock() = started + *retry_period;
                let _ = timeout(*retry_period, self.work.up()).await;
                continue;
            }
            // Half the deadline, so that one lost request does not cost the lease.
            let outcome = within(*renew_deadline / 2, "updating the lease", self.round()).await;
            let next = outcome.unwrap_or_else(|error| {
                if error.is_transient() && error.code() != Some(429) {
                    self.client.link().reset();
                }
                if complaints.allows() {
                    tracing::warn!(%lease, err = %error, "cannot acquire or renew the lease; retrying");
                }
                None
            });
            let next = next.unwrap_or(started + *retry_period);
            *self.next_round.lock() = next;
            tokio::select! {
                () = sleep_until(next) => {}
                () = self.news.notified() => {}
            }
        }
    }

    /// A process that cannot work does not campaign. A leader first has time to reconnect.
    async fn stands_aside(&self) -> bool {
        let Some(downtime) = self.work.downtime() else { return false };
        if self.authority.is_held() && downtime >= self.settings.renew_deadline / 2 {
            tracing::warn!("cannot work through this API server; standing down");
            self.release().await;
        }
        !self.authority.is_held()
    }

    /// Claims or renews the Lease if it can be had. Otherwise tells when its holder's claim ends.
    async fn round(&self) -> Result<Option<Instant>, Error> {
        for _ in 0..2 {
            let record = self.current().await?;
            if let Some(expiry) = self.rival_expiry().filter(|expiry| Instant::now() < *expiry) {
                self.authority.revoke();
                return Ok(Some(expiry));
            }
            let sent = Instant::now();
            let mut claim = record.held_by(&self.identity, self.settings.lease_duration);
            for (annotation, value) in self.annotations.lock().iter() {
                claim.metadata.annotate(annotation, value.as_deref());
            }
            if self.write(&claim).await? {
                self.authority.extend_to(sent + self.settings.renew_deadline);
                break;
            }
        }
        Ok(None)
    }

    fn rival_expiry(&self) -> Option<Instant> {
        self.rival.lock().as_ref().map(|(_, expiry)| *expiry)
    }

    async fn current(&self) -> Result<Record, Error> {
        if let Some(known) = self.known.lock().clone() {
            return Ok(known);
        }
        let stored = self.client.get(LEASES, &self.settings.lease).await?;
        let record = stored.unwrap_or_else(|| Record::unclaimed(&self.settings.lease));
        self.observe(record.clone());
        Ok(record)
    }

    /// Returns false if someone else changed the Lease first.
    async fn write(&self, edited: &Record) -> Result<bool, Error> {
        let (lease, params) = (&self.settings.lease, PostParams::default());
        let api = self.client.api(LEASES, lease.namespace());
        *self.known.lock() = None;
        let reply = match edited.is_stored() {
            true => api.replace(lease.name(), &params, edited).await,
            false => api.create(&params, edited).await,
        };
        match reply.map_err(Error::from) {
            Ok(stored) => self.observe(stored),
            Err(error) if error.code() == Some(409) || error.proves_absent(LEASES, lease) => {
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Takes in a watch event. It may be older than our own last write, so a leader checks it.
    fn hear(&self, record: Record) {
        if self.authority.is_held() {
            *self.known.lock() = None;
        } else {
            self.observe(record);
        }
        self.news.notify_one();
    }

    fn observe(&self, record: Record) {
        let mut rival = self.rival.lock();
        let holder = record.holder();
        if holder.is_empty() || holder == self.identity {
            rival.take_if(|_| record.is_stored());
        } else if rival.as_ref().is_none_or(|(last, _)| !last.same_claim(&record)) {
            if rival.as_ref().is_none_or(|(last, _)| last.holder() != holder) {
                tracing::info!(lease = %self.settings.lease, holder, "standing by");
            }
            *rival = Some((record.clone(), Instant::now() + record.duration()));
        }
        *self.known.lock() = Some(record);
    }
}
