//! Picks up a changed key, CA or client credential without a restart.
//!
//! Files are polled by content, which sees edits, renames and a volume's symlink swap alike. A bad
//! file changes nothing.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use sa_jwt::CaBundle;
use sa_runtime::{Client, Collection, Connection, MetaOnly, hash};
use tokio::{runtime::Handle, sync::watch, task::spawn_blocking, time::sleep};

use crate::{flags::FlagFile, inputs};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Content that was refused is tried again at every so many polls, since the server may have changed.
const POLLS_BETWEEN_TRIES: u32 = 5;

sa_runtime::families! {
    RELOADS: IntCounterVec("sa_controller_manager_reloads_total", ["file", "result"], "Changes to the key, the CA or the client's credentials, by whether they could be used.");
    FAILING: IntGaugeVec("sa_controller_manager_reload_failing", ["file"], "Whether the file on disk is unusable, so that an earlier version is still in use.");
}

type Step = Box<dyn FnMut() + Send>;

#[derive(Default)]
pub struct Reloader(Vec<Step>);

impl Reloader {
    /// Calls `adopt` with the contents of all the files when any has changed. It tells whether that
    /// made a difference.
    pub fn files(
        &mut self,
        name: &'static str,
        files: Vec<FlagFile>,
        adopt: impl Fn(&[Vec<u8>]) -> Result<bool> + Send + 'static,
    ) {
        // A pipe can be read only once.
        if files.iter().all(|file| file.path.is_file()) {
            let mut tracker = Tracker::new(name);
            self.0.push(Box::new(move || {
                let contents: Result<Vec<_>> = files.iter().map(FlagFile::read).collect();
                tracker.offer(contents, hash, |contents| adopt(&contents));
            }));
        }
    }

    pub fn ca(&mut self, file: FlagFile, ca: watch::Sender<Option<Arc<CaBundle>>>) {
        self.files("ca", vec![file.clone()], move |contents| {
            Ok(publish(&ca, file.parse(&contents[0], CaBundle::parse)?))
        });
    }

    /// `ca` follows the client's CA, if that is the one being published. New credentials must
    /// be able to list `trial`.
    pub fn connection(
        &mut self,
        mut in_use: Connection,
        clients: Vec<Client>,
        trial: Collection,
        ca: Option<watch::Sender<Option<Arc<CaBundle>>>>,
    ) {
        let mut tracker = Tracker::new("kubeconfig");
        self.0.push(Box::new(move || {
            let connection = in_use.reload().map_err(anyhow::Error::from);
            let adopt = |new: Connection| {
                let changed = new.fingerprint != in_use.fingerprint;
                if changed {
                    Handle::current().block_on(refuse_if_worse(&new, &in_use, &trial))?;
                    clients.iter().try_for_each(|client| client.reconnect(&new))?;
                }
                if let Some(ca) = &ca {
                    inputs::client_ca(&new)?.map(|bundle| publish(ca, bundle));
                }
                in_use = new;
                Ok(changed)
            };
            tracker.offer(connection, |connection| connection.fingerprint, adopt);
        }));
    }

    pub async fn run(mut self) -> Result<!> {
        loop {
            sleep(POLL_INTERVAL).await;
            // A slow disk or credential plugin must not hold up the lease.
            self = spawn_blocking(|| {
                self.0.iter_mut().for_each(|step| step());
                self
            })
            .await?;
        }
    }
}

/// Credentials or a CA that fail do not replace ones that work.
async fn refuse_if_worse(new: &Connection, in_use: &Connection, trial: &Collection) -> Result<()> {
    let list = async |connection: &Connection| {
        connection.trial_client()?.list::<MetaOnly>(trial, drop).await
    };
    if let Err(error) = list(new).await
        && list(in_use).await.is_ok()
    {
        bail!("{}: it does not work, and the one in use does: {error}", new.origin())
    }
    Ok(())
}

fn publish(ca: &watch::Sender<Option<Arc<CaBundle>>>, new: CaBundle) -> bool {
    let new = Arc::new(new);
    ca.send_if_modified(|current| current.replace(new.clone()) != Some(new))
}

struct Tracker {
    file: &'static str,
    last_read: Option<u64>,
    last_judged: Option<u64>,
    /// For how many polls that content has been refused.
    refused_for: u32,
}

impl Tracker {
    fn new(file: &'static str) -> Self {
        FAILING.with_label_values(&[file]);
        for result in ["success", "failure"] {
            RELOADS.with_label_values(&[file, result]);
        }
        Self { file, last_read: None, last_judged: None, refused_for: 0 }
    }

    /// Calls `adopt`, which tells whether anything changed, once new content has been read twice
    /// running. Half of a bundle can be a valid bundle.
    fn offer<T>(
        &mut self,
        content: Result<T>,
        fingerprint: impl Fn(&T) -> u64,
        adopt: impl FnOnce(T) -> Result<bool>,
    ) {
        let read = content.as_ref().map_or_else(|error| hash(&error.to_string()), fingerprint);
        if self.last_read.replace(read) != Some(read) {
            return;
        }
        let is_new = self.last_judged.replace(read) != Some(read);
        self.refused_for += u32::from(self.refused_for > 0);
        if !is_new && self.refused_for <= POLLS_BETWEEN_TRIES {
            return;
        }
        let (file, outcome) = (self.file, content.and_then(adopt));
        self.refused_for = outcome.is_err().into();
        FAILING.with_label_values(&[file]).set(outcome.is_err().into());
        match outcome {
            Ok(false) => {}
            Err(_) if !is_new => {}
            Ok(true) => {
                RELOADS.with_label_values(&[file, "success"]).inc();
                tracing::info!(file, "reloaded");
            }
            Err(error) => {
                RELOADS.with_label_values(&[file, "failure"]).inc();
                let err = format!("{error:#}");
                tracing::error!(file, err, "cannot reload; keeping the last good version");
            }
        }
    }
}
