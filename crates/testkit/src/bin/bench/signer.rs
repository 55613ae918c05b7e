//! TokenRequest through our signer, beside the API server's built-in signing.

use std::time::Instant;

use sa_testkit::{
    ControlPlane, Controller,
    api::ACCOUNTS,
    control_plane::{Options, flag},
    objects::named,
    pki::SigningKey,
    process::scratch,
    tools,
};
use serde_json::json;

use crate::{
    fixtures::WRITERS,
    report::{Goal, Report},
    trial::*,
};

const REQUESTS: usize = 4000;

pub fn token_requests(report: &Report) {
    for (algorithm, key, target) in
        [("RSA-2048", SigningKey::rsa(), Some(1.5)), ("P-256", SigningKey::p256(), None)]
    {
        let folder = scratch();
        let (file, socket) = (folder.path().join("key"), folder.path().join("socket"));
        std::fs::write(&file, key.traditional()).expect("a writable folder");
        let signer = Controller::spawn(tools::product().args([
            "signer",
            &flag("listen", &socket),
            &flag("key-file", &file),
        ]))
        .ready();
        let planes = [None, Some(socket.display().to_string())].map(|signing_endpoint| {
            let key = SigningKey { private: key.traditional(), ..key.clone() };
            let plane = ControlPlane::start(Options {
                signing_endpoint,
                key: Some(key),
                ..Options::default()
            });
            plane.api.create(ACCOUNTS, "default", &named("a"));
            plane
        });
        for who in report.turns(BOTH) {
            let (plane, path) = (&planes[who as usize], ACCOUNTS.path("default", "a") + "/token");
            plane.api_server(await_quiet);
            let (started, cpu) = (Instant::now(), signer.cpu_time());
            in_parallel(WRITERS, REQUESTS, |_| plane.api.write_blindly("POST", &path, "{}"));
            let rate = REQUESTS as f64 / started.elapsed().as_secs_f64();
            report.record(
                &format!("TokenRequest, built-in beside our signer, {algorithm}: per second"),
                Goal::Higher(target),
                who,
                rate,
            );
            if who == Contender::Ours {
                let each = milliseconds(signer.cpu_time() - cpu) / REQUESTS as f64;
                report.record(
                    &format!("Signer's CPU per token, {algorithm}, ms"),
                    Goal::Below(Some(0.4)),
                    who,
                    each,
                );
            }
            assert!(
                plane.api.identity(&plane.api.request_token("default", "a", &json!({}))).is_some()
            );
        }
    }
}
