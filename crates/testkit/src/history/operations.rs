//! What a user does to a namespace, and what the namespace should come to look like.

use serde_json::{Value, json};

use crate::{
    Api, ControlPlane,
    api::{ACCOUNTS, CONFIG_MAPS, SECRETS},
    objects::*,
};

const ACCOUNT_NAMES: [&str; 3] = ["default", "a", "b"];
const SECRET_NAMES: [&str; 5] = ["s0", "s1", "s2", "s3", "s4"];

/// Names are few, so that they are often reused. An operation that does not apply does nothing.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    CreateAccount(&'static str),
    DeleteAccount(&'static str),
    RecreateAccount(&'static str),
    CreateSecret(&'static str, &'static str),
    DeleteSecret(&'static str),
    /// Lists the Secret in its account.
    List(&'static str),
    Edit(&'static str),
    SpoilCa(&'static str),
    ClearToken(&'static str),
    /// Labels the Secret as long unused and long since marked.
    Abandon(&'static str),
    /// Takes that back.
    Revive(&'static str),
    SpoilRootCa,
    DeleteRootCa,
    /// Gives the Secret a lifetime.
    Renew(&'static str, &'static str),
    StopRenewing(&'static str),
    /// Gives it an expiry date so many days ago.
    Expire(&'static str, i64),
}

pub fn operations(seed: u64, count: usize) -> Vec<Operation> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let next = |_| {
        let (account, secret) = (ACCOUNT_NAMES[rng.usize(..3)], SECRET_NAMES[rng.usize(..5)]);
        match rng.u8(..33) {
            0..3 => Operation::CreateAccount(account),
            3 => Operation::DeleteAccount(account),
            4 | 5 => Operation::RecreateAccount(account),
            6..13 => Operation::CreateSecret(secret, account),
            13 | 14 => Operation::DeleteSecret(secret),
            15..18 => Operation::List(secret),
            18 => Operation::Edit(secret),
            19 => Operation::SpoilCa(secret),
            20 => Operation::ClearToken(secret),
            21 | 22 => Operation::Abandon(secret),
            23 => Operation::Revive(secret),
            24 => Operation::SpoilRootCa,
            25 => Operation::DeleteRootCa,
            26..29 => Operation::Renew(secret, ["24h", "1h", "soon"][rng.usize(..3)]),
            29 => Operation::StopRenewing(secret),
            30 | 31 => Operation::Expire(secret, 1),
            _ => Operation::Expire(secret, -30),
        }
    };
    (0..count).map(next).collect()
}

impl Operation {
    /// Whether a running kube-controller-manager would soon act on it too. Its cleaner runs once a day.
    pub fn is_for_stock(self) -> bool {
        !matches!(
            self,
            Self::Abandon(_) | Self::Renew(..) | Self::StopRenewing(_) | Self::Expire(..)
        )
    }

    pub fn apply(self, api: &Api, namespace: &str) {
        let send = |method, kind: crate::Kind, name, body: Value| {
            let (code, reply) = api.request(method, &kind.path(namespace, name), &body);
            assert!(matches!(code, 200 | 201 | 404 | 409), "{self:?}: {code} {reply}");
        };
        let in_use = || labelled(json!({ LAST_USED: days_ago(-2), INVALID_SINCE: null }));
        match self {
            Self::CreateAccount(account) => send(
                "POST",
                ACCOUNTS,
                "",
                merged(named(account), labelled(json!({ "by": "user" }))),
            ),
            Self::DeleteAccount(account) => send("DELETE", ACCOUNTS, account, Value::Null),
            Self::RecreateAccount(account) => {
                Self::DeleteAccount(account).apply(api, namespace);
                // The controller recreates `default`, and a race with it would have no fixed winner.
                if account != "default" {
                    Self::CreateAccount(account).apply(api, namespace);
                }
            }
            Self::CreateSecret(secret, account) => {
                let own = json!({ "data": { "own": encode("kept") }, "metadata": { "labels": { LAST_USED: days_ago(-2) } } });
                send("POST", SECRETS, "", merged(token_secret(secret, account), own));
            }
            Self::DeleteSecret(secret) => send("DELETE", SECRETS, secret, Value::Null),
            Self::List(secret) => {
                let owner =
                    api.get(SECRETS, namespace, secret).map(|found| owner(&found).to_owned());
                if let Some(found) =
                    owner.as_ref().and_then(|owner| api.get(ACCOUNTS, namespace, owner))
                {
                    let mut listed = listed_secrets(&found);
                    listed.retain(|listed| *listed != secret);
                    let secrets = account("", &[&listed[..], &[secret]].concat())["secrets"].take();
                    api.request(
                        "PATCH",
                        &ACCOUNTS.path(namespace, name(&found)),
                        &json!({ "secrets": secrets }),
                    );
                }
            }
            Self::Edit(secret) => {
                send("PATCH", SECRETS, secret, annotated(json!({ "edited": "yes" })))
            }
            Self::SpoilCa(secret) => {
                send("PATCH", SECRETS, secret, json!({ "data": { "ca.crt": encode("spoilt") } }))
            }
            Self::ClearToken(secret) => {
                send("PATCH", SECRETS, secret, json!({ "data": { "token": null } }))
            }
            Self::Abandon(secret) => {
                send(
                    "PATCH",
                    SECRETS,
                    secret,
                    labelled(json!({ LAST_USED: days_ago(900), INVALID_SINCE: days_ago(400) })),
                );
            }
            Self::Revive(secret) => send("PATCH", SECRETS, secret, in_use()),
            Self::Renew(secret, lifetime) => {
                send("PATCH", SECRETS, secret, renewing(json!({}), lifetime))
            }
            Self::StopRenewing(secret) => {
                // Otherwise it would count as last used today, and be marked if midnight came.
                let in_use = labelled(json!({ LAST_USED: days_ago(-2) }));
                send(
                    "PATCH",
                    SECRETS,
                    secret,
                    merged(in_use, annotated(json!({ LIFETIME: null }))),
                );
            }
            Self::Expire(secret, days) => {
                send("PATCH", SECRETS, secret, annotated(json!({ EXPIRES: days_ago(days) })))
            }
            Self::SpoilRootCa => {
                send("PATCH", CONFIG_MAPS, ROOT_CA, json!({ "data": { "extra": "x" } }))
            }
            Self::DeleteRootCa => send("DELETE", CONFIG_MAPS, ROOT_CA, Value::Null),
        }
    }
}

pub(super) fn annotation<'a>(secret: &'a Value, name: &str) -> &'a str {
    text(&secret["metadata"]["annotations"][name])
}

pub(super) fn owner(secret: &Value) -> &str {
    annotation(secret, ACCOUNT_NAME)
}

pub(super) fn bound_uid(secret: &Value) -> &str {
    annotation(secret, ACCOUNT_UID)
}

pub(super) fn token_uid(secret: &Value) -> String {
    let claims = segment(&data(secret, "token"), 1);
    let legacy = claims["kubernetes.io/serviceaccount/service-account.uid"].as_str();
    legacy.unwrap_or(text(&claims["kubernetes.io"]["serviceaccount"]["uid"])).into()
}

pub(super) fn holds_its_bound_token(secret: &Value) -> bool {
    let claims = &segment(&data(secret, "token"), 1)["kubernetes.io"];
    claims["secret"]["uid"] == uid(secret) && claims["serviceaccount"]["name"] == owner(secret)
}

/// It holds a permanent token, and its lifetime cannot be read.
pub(super) fn stays_permanent(secret: &Value) -> bool {
    let token = data(secret, "token");
    annotation(secret, LIFETIME) == "soon" && !token.is_empty() && life(&token).is_none()
}

pub(super) fn is_disabled(secret: &Value) -> bool {
    !secret["metadata"]["labels"][INVALID_SINCE].is_null()
}

pub(super) fn is_past_its_date(secret: &Value) -> bool {
    !annotation(secret, EXPIRES).is_empty() && *annotation(secret, EXPIRES) < *days_ago(0)
}

pub(super) fn is_disabled_by_its_date(secret: &Value) -> bool {
    annotation(secret, DISABLED)
        == format!("expiry/{}", text(&secret["metadata"]["labels"][INVALID_SINCE]))
}

pub(super) fn is_abandoned(secret: &Value) -> bool {
    let is_old = |label| {
        secret["metadata"]["labels"][label].as_str().is_some_and(|day| *day < *days_ago(100))
    };
    is_old(INVALID_SINCE) && is_old(LAST_USED) && annotation(secret, LIFETIME).is_empty()
}

/// The first thing in the namespace that a controller has yet to do. With `patient`, a Secret may
/// be waiting for its account, and the cleaner is expected to run.
pub fn unsettled(plane: &ControlPlane, namespace: &str, patient: bool) -> Option<String> {
    let (api, ca) = (&plane.api, plane.authority.pem());
    let accounts = api.list(ACCOUNTS, namespace, "");
    let account = |wanted: &str| accounts.iter().find(|account| name(account) == wanted);
    if account("default").is_none() {
        return Some("there is no default account".into());
    } else if api
        .get(CONFIG_MAPS, namespace, ROOT_CA)
        .is_none_or(|found| found["data"] != json!({ "ca.crt": ca }))
    {
        return Some("the root CA is missing or wrong".into());
    }
    let problem = |secret: &Value| {
        match (is_past_its_date(secret), is_disabled(secret)) {
            (true, false) => return Some("is not disabled"),
            (false, true) if is_disabled_by_its_date(secret) => return Some("is not revived"),
            _ => {}
        }
        let Some(account) = account(owner(secret)) else {
            // One that a lagging cache had filled for a dead account waits like an empty one.
            return (!patient).then_some("has no account");
        };
        let token = data(secret, "token");
        match annotation(secret, LIFETIME) {
            "" if life(&token).is_some() || !annotation(secret, RENEWED).is_empty() => {
                return Some("is not released");
            }
            "" => {}
            "soon" if stays_permanent(secret) => {}
            // Such a one keeps whatever it has.
            lifetime if lifetime == "soon" || is_disabled(secret) => return None,
            _ if !holds_its_bound_token(secret) => return Some("is not renewed"),
            _ => {}
        }
        let complete = bound_uid(secret) == uid(account) && token_uid(secret) == uid(account);
        if !complete || data(secret, "ca.crt") != ca || data(secret, "namespace") != namespace {
            return Some("is not filled for its account");
        }
        (patient && is_abandoned(secret) && listed_secrets(account).contains(&name(secret)))
            .then_some("is due for deletion")
    };
    api.list(SECRETS, namespace, "").iter().find_map(|secret| {
        Some(format!("{} {}: {}", name(secret), problem(secret)?, secret["metadata"]))
    })
}
