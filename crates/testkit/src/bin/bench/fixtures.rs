//! Clusters that are filled once, and put back as they were before each run.

use std::{ops::Deref, time::Duration};

use sa_testkit::{
    ControlPlane, Controller, Kind,
    api::{ACCOUNTS, CLUSTER_ROLE_BINDINGS, CONFIG_MAPS, NAMESPACES, SECRETS},
    control_plane::Options,
    objects::*,
    pki::SigningKey,
    tools,
};
use serde_json::{Value, json};

use crate::trial::{await_quiet, in_parallel};

pub const WRITERS: usize = 16;
/// An account like ours. An administrator's requests would skip RBAC and API Priority and Fairness,
/// which no real controller's do.
pub const STOCK_ACCOUNT: &str = "stock-controllers";

pub struct Fixture(ControlPlane);

impl Fixture {
    pub fn new(populate: impl FnOnce(&ControlPlane)) -> Self {
        eprintln!("   building the cluster");
        let plane = cluster(Options { other_keys: vec![SigningKey::p256()], ..Options::default() });
        populate(&plane);
        plane.save();
        Self(plane)
    }

    /// A new etcd and API server on the saved data, with their start-up work done.
    pub fn fresh(&self) -> &ControlPlane {
        self.0.restore();
        for kind in [SECRETS, CONFIG_MAPS, ACCOUNTS, sa_testkit::api::PODS] {
            self.0.api.cached_version(kind);
        }
        self.0.api_server(await_quiet);
        &self.0
    }
}

impl Deref for Fixture {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.0
    }
}

pub fn cluster(options: Options) -> ControlPlane {
    let plane = ControlPlane::start(options);
    plane.api.create(ACCOUNTS, "kube-system", &named(STOCK_ACCOUNT));
    let subject = account_subject("kube-system", STOCK_ACCOUNT);
    plane.api.create(
        CLUSTER_ROLE_BINDINGS,
        "",
        &binding(STOCK_ACCOUNT, "ClusterRole/cluster-admin", subject),
    );
    plane.install_rbac(&tools::chart_rbac());
    plane
}

pub fn namespace(index: usize) -> String {
    format!("n{index:05}")
}

pub fn create_namespaces(plane: &ControlPlane, count: usize) {
    in_parallel(WRITERS, count, |index| {
        drop(plane.api.create(NAMESPACES, "", &named(&namespace(index))))
    });
}

/// Creates `each` objects in each of the first `namespaces`.
pub fn create_in_each(
    plane: &ControlPlane,
    kind: Kind,
    (namespaces, each): (usize, usize),
    object: impl Fn(usize) -> Value + Sync,
) {
    in_parallel(WRITERS, namespaces * each, |index| {
        drop(plane.api.create(kind, &namespace(index / each), &object(index % each)))
    });
}

/// Accounts that each list one token Secret, which is left empty.
pub fn create_tokens(plane: &ControlPlane, shape: (usize, usize)) {
    create_in_each(plane, ACCOUNTS, shape, |index| {
        account(&format!("a{index}"), &[&format!("t{index}")])
    });
    create_in_each(plane, SECRETS, shape, |index| {
        token_secret(&format!("t{index}"), &format!("a{index}"))
    });
}

/// Has our controllers do whatever is outstanding, and returns the CPU time that it took them.
pub fn settle(plane: &ControlPlane) -> Duration {
    let controller = Controller::start(plane, &["--leader-elect=false"]);
    controller.wait_for_log("trusts the signing key");
    await_quiet(&controller);
    controller.wait_until_idle();
    controller.cpu_time()
}

/// Checks that `count` token Secrets hold `ca` and their own token, and has the API server judge some.
pub fn assert_filled(plane: &ControlPlane, count: usize, ca: &str) {
    let secrets = plane.api.list(SECRETS, "", &format!("{ONLY_TOKENS}&resourceVersion=0"));
    assert_eq!(secrets.len(), count);
    for (index, secret) in secrets.iter().enumerate() {
        let token = data(secret, "token");
        assert_eq!(
            [
                &segment(&token, 1)["kubernetes.io/serviceaccount/secret.name"],
                &json!(data(secret, "ca.crt"))
            ],
            [name(secret), ca]
        );
        if index % 100 == 0 {
            plane.api.wait_until_accepted(&token);
        }
    }
}
