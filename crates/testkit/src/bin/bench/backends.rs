//! The signer under a load of its own: on one core and on two, and with its key in each back end.

use std::{iter::repeat_n, path::Path, process::Command, time::Duration};

use bytes::Bytes;
use cryptoki::{
    context::{CInitializeArgs, CInitializeFlags, Pkcs11},
    mechanism::Mechanism,
    object::{Attribute, ObjectClass},
    session::UserType,
};
use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use sa_testkit::{
    Controller, objects::encode, pki::SigningKey, process::scratch, softhsm::SoftHsm, tools,
    vault::Vault,
};
use serde_json::json;
use tempfile::TempDir;

use crate::{
    fixtures::WRITERS,
    report::{Goal, Report},
    trial::*,
};

const SLICES: usize = 8;
const PER_SLICE: usize = 1000;
/// Set for the child process that loads the module itself, which needs the token's environment.
pub const HSM_PIN: &str = "BENCH_HSM_PIN";

struct Signer {
    _process: Controller,
    folder: TempDir,
}

impl Signer {
    /// `key` holds the flags with which `keys rotate` adds its only key.
    fn start(program: impl Fn() -> Command, key: &[&str]) -> Self {
        let folder = scratch();
        tools::stdout(
            Command::new("install").args(["-m600", "/dev/null"]).arg(folder.path().join("keys")),
        );
        tools::stdout(
            program().current_dir(&folder).args(["keys", "rotate", "--key-file=keys"]).args(key),
        );
        let process = Controller::spawn(program().current_dir(&folder).args([
            "signer",
            "--listen=socket",
            "--key-file=keys",
        ]));
        Self { _process: process.ready(), folder }
    }

    fn time_a_slice(&self) -> Duration {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
        timed(|| runtime.block_on(load(&self.folder.path().join("socket"))))
    }
}

async fn load(socket: &Path) {
    let stream = TokioIo::new(tokio::net::UnixStream::connect(socket).await.expect("the socket"));
    let (sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.expect("HTTP/2");
    tokio::spawn(connection);
    // A gRPC frame of 603 bytes, which holds 600 bytes of claims.
    let frame = Bytes::from([&[0, 0, 0, 2, 91, 10, 216, 4][..], &[b'e'; 600]].concat());
    let sign = async |frame| {
        let request = http::Request::post("http://localhost/v1.ExternalJWTSigner/Sign")
            .header("content-type", "application/grpc");
        let reply =
            sender.clone().send_request(request.body(Full::new(frame)).expect("a request")).await;
        let reply = reply.expect("a reply").into_body().collect().await.expect("a whole reply");
        assert!(reply.to_bytes().len() > 300, "no signature");
    };
    stream::iter(repeat_n(frame, PER_SLICE)).for_each_concurrent(WRITERS, sign).await;
}

fn record(report: &Report, name: &str, target: f64, slice: impl Fn(Contender) -> Duration) {
    for _ in 0..report.runs {
        for (who, times) in in_slices(SLICES, &slice) {
            let rate = (SLICES * PER_SLICE) as f64 / times.iter().sum::<Duration>().as_secs_f64();
            report.record(name, Goal::Higher(Some(target)), who, rate);
        }
    }
}

/// The load shares the signer's cores, since there may be no other.
pub fn cores(report: &Report) {
    let all = sched_getaffinity(None).expect("our cores");
    let pin = |count| {
        let mut chosen = CpuSet::new();
        (0..CpuSet::MAX_CPU)
            .filter(|core| all.is_set(*core))
            .take(count)
            .for_each(|core| chosen.set(core));
        sched_setaffinity(None, &chosen).expect("a core");
    };
    let signers = [1, 2].map(|count| {
        pin(count);
        Signer::start(tools::product, &[])
    });
    record(report, "The signer with RSA-2048, on one core beside two: per second", 1.7, |who| {
        pin(who as usize + 1);
        signers[who as usize].time_a_slice()
    });
    sched_setaffinity(None, &all).expect("our cores");
}

pub fn each(report: &Report) {
    let (vault, hsm) = (Vault::create(), SoftHsm::create());
    let signer = Signer::start(
        tools::product,
        &["--transit", &vault.key("rsa-2048", &vault.token_login().0)],
    );
    let request =
        json!({ "input": encode([7; 32]), "prehashed": true, "signature_algorithm": "pkcs1v15" });
    let (direct, request) = (
        vault.api.with_token(&vault.token_login().1).load(WRITERS),
        ("/v1/transit/sign/rsa-2048".to_owned(), request.to_string()),
    );
    record(
        report,
        "RSA-2048 in Vault, by itself beside through the signer: per second",
        0.8,
        |who| match who {
            Contender::Stock => timed(|| direct.send("POST", repeat_n(request.clone(), PER_SLICE))),
            _ => signer.time_a_slice(),
        },
    );

    let dynamic = || {
        let mut product = Command::new(
            std::path::absolute(std::env::var_os("DYNAMIC").expect("run `make bench`"))
                .expect("a path"),
        );
        product.envs(hsm.variable());
        product
    };
    let signer = Signer::start(dynamic, &["--pkcs11", &hsm.import("k", &SigningKey::rsa())]);
    record(
        report,
        "RSA-2048 in SoftHSM, by itself beside through the signer: per second",
        0.8,
        |who| match who {
            Contender::Stock => {
                let mut child = Command::new(std::env::current_exe().expect("our own path"));
                Duration::from_secs_f64(
                    tools::stdout(child.envs(hsm.variable()).env(HSM_PIN, &hsm.pin))
                        .parse()
                        .expect("seconds"),
                )
            }
            _ => signer.time_a_slice(),
        },
    );
}

/// Prints the seconds that the module takes for one slice, with a session for each core.
pub fn load_the_module(pin: String) -> cryptoki::error::Result<()> {
    let module = Pkcs11::new(SoftHsm::module())?;
    module.initialize(CInitializeArgs::new(CInitializeFlags::OS_LOCKING_OK))?;
    let slot = module.get_slots_with_initialized_token()?[0];
    let login = module.open_ro_session(slot)?;
    login.login(UserType::User, Some(&pin.into()))?;
    let key = login.find_objects(&[Attribute::Class(ObjectClass::PRIVATE_KEY)])?[0];
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let sign = |_| {
        let session = module.open_ro_session(slot).expect("a session");
        (0..PER_SLICE / cores).for_each(|_| {
            drop(session.sign(&Mechanism::RsaPkcs, key, &[7; 51]).expect("a signature"))
        });
    };
    print!("{}", timed(|| in_parallel(cores, cores, sign)).as_secs_f64());
    Ok(())
}
