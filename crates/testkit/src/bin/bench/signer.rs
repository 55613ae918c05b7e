//! TokenRequest through our signer, beside the API server's built-in signing.

use std::{
    iter::repeat_n,
    time::{Duration, Instant},
};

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

const SLICES: usize = 10;
const REQUESTS_PER_SLICE: usize = 400;
const REQUESTS: f64 = (SLICES * REQUESTS_PER_SLICE) as f64;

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
        let loads = planes.each_ref().map(|plane| {
            plane.api_server(await_quiet);
            plane.api.load(WRITERS)
        });
        let request = (ACCOUNTS.path("default", "a") + "/token", String::from("{}"));
        for _ in 0..report.runs {
            let cpu = signer.cpu_time();
            let times = in_slices(SLICES, |who| {
                let started = Instant::now();
                loads[who as usize].send("POST", repeat_n(request.clone(), REQUESTS_PER_SLICE));
                started.elapsed()
            });
            report.record(
                &format!("Signer's CPU per token, {algorithm}, ms"),
                Goal::Below(Some(0.4)),
                Contender::Ours,
                milliseconds(signer.cpu_time() - cpu) / REQUESTS,
            );
            for (who, times) in times {
                report.record(
                    &format!("TokenRequest, built-in beside our signer, {algorithm}: per second"),
                    Goal::Higher(target),
                    who,
                    REQUESTS / times.iter().sum::<Duration>().as_secs_f64(),
                );
            }
        }
        for ControlPlane { api, .. } in &planes {
            assert!(api.identity(&api.request_token("default", "a", &json!({}))).is_some());
        }
    }
}
